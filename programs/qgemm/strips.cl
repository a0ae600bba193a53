// For CPUs, when rows are few. A work-item, alone in its group, takes TM rows and a band of strips of NV vectors. It
// sums a group's levels times x, and applies the scale and the offset once to that sum.
#include "packed.h"

#define ROW_BLOCKS CEIL_DIV(M, TM)
#define CHAINS (TM * NV <= 4 ? 2 : 1)  // of multiply-adds for one sum, so that none waits for the last
#define FOR_BLOCK UNROLL for (int i = 0; i < TM; i++) UNROLL for (int v = 0; v < NV; v++)

// Keeps the rows of x with each level's place undone, and the sum of each of their groups.
INLINE void take_rows(__global const real *x, __local float *scaled, __local float *sums, int m0) {
    for (int i = 0; i < TM; i++) {
        for (int k0 = 0; k0 < K; k0 += Q_GROUP) {
            __global const real *own = x + min(m0 + i, M - 1) * K + k0;
            float parts[4] = {0.0f, 0.0f, 0.0f, 0.0f};
            UNROLL for (int at = 0; at < Q_GROUP; at++) {
                scaled[i * K + k0 + at] = LOAD(own, at) * Q_UNIT(at);
                parts[at % 4] += LOAD(own, at);
            }
            sums[i * Q_GROUPS + k0 / Q_GROUP] = (parts[0] + parts[1]) + (parts[2] + parts[3]);
        }
    }
}

HOT void one_strip(Q_PACKED(, const), Q_TARGET, __local const float *scaled, __local const float *sums, int m0,
                   int n0) {
    Q_GO_TO(n0)
    floatv sum[TM][NV];
    FOR_BLOCK sum[i][v] = 0.0f;
    for (uint k0 = 0; k0 < K; k0 += Q_GROUP) {
        q_prefetch(Q_PACKED_NAMES, k0);
        floatv products[CHAINS][TM][NV];
        UNROLL for (int chain = 0; chain < CHAINS; chain++) FOR_BLOCK products[chain][i][v] = 0.0f;
        UNROLL_BY(1) for (uint k = k0; k < k0 + Q_GROUP; k += Q_CHUNK) {
            __local const float *own = scaled + k;
            UNROLL for (int at = 0; at < Q_CHUNK; at++) {
                UNROLL for (int v = 0; v < NV; v++) {
                    floatv level;
                    q_level(&level, levels + v * VW, factors + v * VW, steps, k, at);
                    UNROLL for (int i = 0; i < TM; i++) products[at % CHAINS][i][v] += own[i * K + at] * level;
                }
            }
        }
        FOR_BLOCK {
            floatv scale, offset;
            q_scales(&scale, &offset, levels, factors + v * VW, steps + v * VW, k0);
            const floatv whole = CHAINS > 1 ? products[0][i][v] + products[CHAINS - 1][i][v] : products[0][i][v];
            sum[i][v] += Q_PLAIN ? whole : scale * whole + offset * sums[i * Q_GROUPS + k0 / Q_GROUP];
        }
    }
    FOR_BLOCK if (m0 + i < M) q_finish(Q_TARGET_NAMES, m0 + i, n0 + v * VW, &sum[i][v]);
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void strips(__global const real *restrict x, Q_PACKED(restrict, const), Q_RESULTS(restrict)) {
    __local float scaled[TM * K], sums[TM * Q_GROUPS];
    const int m0 = get_global_id(0) % ROW_BLOCKS * TM, band = get_global_id(0) / ROW_BLOCKS;
    Q_FACTOR_ALONE
    take_rows(x, scaled, sums, m0);
    FOR_STRIPS(strip, band) one_strip(Q_PACKED_NAMES, Q_TARGET_NAMES, scaled, sums, m0, strip * STRIP);
}

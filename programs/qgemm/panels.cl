// For CPUs, when rows are many. x is first packed, MR rows to a panel, by matrix.h. A work-item, alone in its group,
// takes MC rows of one strip of NV vectors. It decodes KC rows of weights at a time, and all its rows of x use them.
#include "products/dense.h"
#include "products/matrix.h"
#include "packed.h"

#define ROW_BLOCKS CEIL_DIV(M, MC)
#define FOR_BLOCK UNROLL for (int i = 0; i < MR; i++) UNROLL for (int v = 0; v < NV; v++)

INLINE void decode(Q_PACKED(, const), __local floatv *column, int first, int depth) {
    for (int k0 = first; k0 < first + depth; k0 += Q_GROUP) Q_FOR_WEIGHTS(k0, column[(k - first) * NV] = weight;)
}

HOT void one_strip(__global const float *x, Q_PACKED(, const), Q_TARGET, __local floatv *weights,
                   __local floatv *carried, int id) {
    const int m0 = id / Q_STRIPS * MC, n0 = id % Q_STRIPS * STRIP;
    Q_GO_TO(n0)
    for (int k0 = 0; k0 < K; k0 += KC) {
        const int depth = K % KC ? min(KC, K - k0) : KC;
        for (int v = 0; v < NV; v++) decode(levels + v * VW, factors + v * VW, steps + v * VW, weights + v, k0, depth);
        for (int m = m0; m < min(m0 + MC, M); m += MR) {
            __global const float *rows = x + PANEL_AT(0, m, k0);
            __local floatv *kept = carried + (m - m0) * NV;
            floatv sum[MR][NV];
            FOR_BLOCK sum[i][v] = k0 ? kept[i * NV + v] : (floatv)0.0f;
            for (size_t chunk = 0; chunk < depth; chunk += Q_CHUNK) {
                UNROLL for (int at = 0; at < Q_CHUNK * MR; at += 16) PREFETCH(rows + (K + chunk) * MR + at);
                UNROLL_BY(4) for (size_t k = chunk; k < chunk + Q_CHUNK; k++)
                    FOR_BLOCK sum[i][v] += rows[k * MR + i] * weights[k * NV + v];
            }
            FOR_BLOCK kept[i * NV + v] = sum[i][v];
        }
    }
    for (int m = m0; m < min(m0 + MC, M); m++) {
        UNROLL for (int v = 0; v < NV; v++) {
            const floatv sum = carried[(m - m0) * NV + v];
            q_finish(Q_TARGET_NAMES, m, n0 + v * VW, &sum);
        }
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void panels(__global const float *restrict x, Q_PACKED(restrict, const), Q_RESULTS(restrict)) {
    __local floatv weights[MIN(KC, K) * NV], carried[MIN(MC, PANELS * MR) * NV];
    Q_FACTOR_ALONE
    one_strip(x, Q_PACKED_NAMES, Q_TARGET_NAMES, weights, carried, get_global_id(0));
}

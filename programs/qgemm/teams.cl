// For GPUs, with no local memory but for the last sum. A group takes TM rows of one strip. A work-item takes four
// columns of it, and every LANES-th group of their weights.
// With X_IN_IMAGE, x is first copied to an image, whose texels hold four terms of a row.
#include "packed.h"

#define FOR_OWN_ROWS UNROLL for (int i = 0; i < TM; i++)
#define X_AT(i, k) (min(m0 + (i), M - 1) * K + (k))
#if X_IN_IMAGE
#define X_PARAMETER __read_only image2d_t x
#else
#define X_PARAMETER __global const real *restrict x
#endif

// The compiler keeps one load for each four.
#if X_IN_IMAGE
__constant sampler_t LAST_ROW_AGAIN = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
#define ACTIVATION(i, k, at) q_lane(read_imagef(x, LAST_ROW_AGAIN, (int2)(((k) - (at) % 4) / 4, m0 + (i))), (at) % 4)

__kernel void x_to_image(__global const real *restrict x, __write_only image2d_t image) {
    const int id = get_global_id(0);
    if (id < M * (K / 4)) write_imagef(image, (int2)(id % (K / 4), id / (K / 4)), LOAD4(x, 4 * id));
}
#elif Q_CHUNK % 4 == 0
#define ACTIVATION(i, k, at) q_lane(LOAD4(x, X_AT(i, (k) - (at) % 4)), (at) % 4)
#else
#define ACTIVATION(i, k, at) LOAD(x, X_AT(i, k))
#endif

__kernel __attribute__((reqd_work_group_size(COLUMNS * LANES, 1, 1)))
void teams(X_PARAMETER, Q_PACKED(restrict, const), Q_RESULTS(restrict)) {
    const int column = get_local_id(0) % COLUMNS, lane = get_local_id(0) / COLUMNS;
    // Neighbouring groups share a strip, which is then read from memory once.
    const int m0 = get_group_id(0) % CEIL_DIV(M, TM) * TM, n = get_group_id(0) / CEIL_DIV(M, TM) * STRIP + 4 * column;
    Q_FACTOR_IN_GROUP(COLUMNS * LANES)
    Q_GO_TO(n)
    float4 sum[TM];
    FOR_OWN_ROWS sum[i] = 0.0f;

    for (int k0 = lane * Q_GROUP; k0 < K; k0 += LANES * Q_GROUP) {
#if TM == 1  // the scale and the offset are applied once, to a group's sums
        float4 products = 0.0f, scale, offset;
        float activations = 0.0f;
        UNROLL_BY(Q_UNROLLED) for (int k = k0; k < k0 + Q_GROUP; k += Q_CHUNK) {
            UNROLL for (int at = 0; at < Q_CHUNK; at++) {
                const float activation = ACTIVATION(0, k + at, at);
                float4 level;
                q_level(&level, Q_PACKED_NAMES, k, at);
                products += activation * Q_UNIT(at) * level;
                activations += activation;
            }
        }
        q_scales(&scale, &offset, Q_PACKED_NAMES, k0);
        sum[0] += Q_PLAIN ? products : scale * products + offset * activations;
#else
        Q_FOR_WEIGHTS(k0, FOR_OWN_ROWS sum[i] += ACTIVATION(i, k, at) * weight;)
#endif
    }

#if LANES > 1
    __local float4 shared[TM][LANES][COLUMNS];
    FOR_OWN_ROWS shared[i][lane][column] = sum[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = lane; i < TM && m0 + i < M; i += LANES) {
        float4 whole = 0.0f;
        UNROLL_BY(4) for (int other = 0; other < LANES; other++) whole += shared[i][other][column];
        q_finish(Q_TARGET_NAMES, m0 + i, n, &whole);
    }
#else
    FOR_OWN_ROWS if (m0 + i < M) q_finish(Q_TARGET_NAMES, m0 + i, n, &sum[i]);
#endif
}

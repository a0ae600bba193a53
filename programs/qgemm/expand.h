// Writes the weights out as the plain [K, N] matrix that the shared cores take. A work-item takes one group of four
// columns.
#pragma once
#include "packed.h"

// Stores the columns from n on of one row, as far as they exist.
INLINE void q_store(__global real *row, int n, float4 weights) {
    if (N % 4 == 0) STORE4(row, n, weights);
    UNROLL for (int i = 0; N % 4 && i < 4; i++)
        if (n + i < N) STORE(row, n + i, q_lane(weights, i));
}

__kernel void expand(Q_PACKED(restrict, const), __global real *restrict expanded) {
    const uint id = get_global_id(0);  // in 64 bits, NVIDIA's driver 580 miscompiles the addresses of some rows
    const int n = id % CEIL_DIV(N, 4) * 4, k0 = id / CEIL_DIV(N, 4) * Q_GROUP;
    if (k0 >= K) return;
    Q_GO_TO(n)
    Q_FOR_WEIGHTS(k0, q_store(expanded + k * N, n, weight);)
}

// Writes the weights out as the plain [K, N] matrix that the shared cores take. A work-item takes one group of four
// columns.
#pragma once
#include "packed.h"

__kernel void expand(Q_PACKED(restrict, const), __global real *restrict expanded) {
    const uint id = get_global_id(0);  // in 64 bits, NVIDIA's driver 580 miscompiles the addresses of some rows
    const int n = id % CEIL_DIV(N, 4) * 4, k0 = id / CEIL_DIV(N, 4) * Q_GROUP;
    if (k0 >= K) return;
    Q_GO_TO(n)
    Q_FOR_WEIGHTS(k0, q_store(expanded + k * N, n, &weight);)
}

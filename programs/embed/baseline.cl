// One element of y a work-item, from the table as it is stored.
#include "../qgemm/stored.h"

__kernel void baseline(__global const int *restrict tokens, Q_STORED(restrict), __global float *restrict y) {
    const int m = get_global_id(0) / K, k = get_global_id(0) % K;
    if (m >= M) return;
    const int n = clamp(tokens[m], 0, N - 1);
    y[m * K + k] = stored_weight(Q_STORED_NAMES, n, k, stored_scales(Q_STORED_NAMES, n, k));
}

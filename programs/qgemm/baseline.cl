// One element of y a work-item, from the weights as they are stored.
#include "stored.h"
#include "finish.h"

__kernel void baseline(__global const real *restrict x, Q_STORED(restrict), Q_RESULTS(restrict)) {
    const int m = get_global_id(0) / N, n = get_global_id(0) % N;
    if (m >= M) return;
    float sum = 0.0f;
    for (int k0 = 0; k0 < K; k0 += Q_GROUP) {
        const float2 of_group = stored_scales(Q_STORED_NAMES, n, k0);
        UNROLL_BY(1) for (int k = k0; k < k0 + Q_GROUP; k++)
            sum += LOAD(x, m * K + k) * stored_weight(Q_STORED_NAMES, n, k, of_group);
    }
    OUTPUT(y, m * N + n, sum);
}

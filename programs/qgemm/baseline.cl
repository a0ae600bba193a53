// One element of y a work-item, from the weights as they are stored.
#include "stored.h"

#define FACTOR(which) stored_factor(Q_STORED_NAMES, n, k0, which)
#define STEP(which) (float)stored_step(Q_STORED_NAMES, n, k0, which)

__kernel void baseline(__global const real *restrict x, Q_STORED(restrict), __global real *restrict y) {
    const int m = get_global_id(0) / N, n = get_global_id(0) % N;
    if (m >= M) return;
    float sum = 0.0f;
    for (int k0 = 0; k0 < K; k0 += Q_GROUP) {
        const float scale = Q_SCALE(FACTOR, STEP), offset = Q_OFFSET(scale, FACTOR, STEP);
        UNROLL_BY(1) for (int i = 0; i < Q_GROUP; i++) {
            const float weight = IS_F16 ? FACTOR(i) : scale * stored_level(Q_STORED_NAMES, n, k0 + i) + offset;
            sum += LOAD(x, m * K + k0 + i) * weight;
        }
    }
    STORE(y, m * N + n, sum);
}

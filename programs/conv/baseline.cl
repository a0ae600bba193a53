// One element of y a work-item, straight from the definition.
#include "layout.h"
#include "matrix.h"

__kernel void baseline(__global const real *restrict a, MATRIX_ARGUMENTS) {
    const int id = get_global_id(0), n = id % N, m = id / N % M, g = id / (M * N);
    if (g >= MATRICES) return;
    float sum = 0.0f;
    for (int tap = 0; tap < K; tap += CG) {
        for (int channel = 0; channel < CG; channel++) {
            const float x = B_INSIDE(tap, n) ? LOAD(b, B_AT(g, tap, n) + channel * B_K_STRIDE) : 0.0f;
            sum += LOAD(a, A_AT(g, m, tap) + channel * A_K_STRIDE) * x;
        }
    }
    FINISH(finish, g, m, n, &sum);
}

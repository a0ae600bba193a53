// One element of the result a work-item, straight from the definition.
#include "layout.h"

#ifdef OUT_BYTES
#include "matrix_int8.h"

__kernel void baseline(__global const char *restrict a, MATRIX_ARGUMENTS) {
    const int id = get_global_id(0), n = id % N, m = id / N % M, g = id / (M * N);
    if (g >= MATRICES) return;
    uint sum = 0;
    for (int tap = 0; tap < K; tap += CG) {
        if (!(B_INSIDE(tap, n))) continue;
        for (int channel = 0; channel < CG; channel++)
            sum += a[A_AT(g, m, tap) + channel * A_K_STRIDE] * b[B_AT(g, tap, n) + channel * B_K_STRIDE];
    }
    finish(MATRIX_NAMES, g, n, m, sum);
}
#else
#include "matrix.h"

#if BACKWARD_DATA
__kernel void baseline(__global const real *restrict a, MATRIX_ARGUMENTS) {
    const int id = get_global_id(0), column = id % W + PW, row = id / W % H + PH;
    const int channel = id / (H * W) % CG, layer = id / (H * W * CG), g = layer % MATRICES;
    if (layer >= IMAGES * MATRICES) return;
    float sum = 0.0f;
    for (int kh = 0; kh < KH; kh++) {
        for (int kw = 0; kw < KW; kw++) {
            const int i = row - kh * DH, j = column - kw * DW;
            if ((uint)i >= OH * SH || (uint)j >= OW * SW || i % SH || j % SW) continue;
            for (int f = 0; f < FG; f++)
                sum += LOAD(a, (((g * FG + f) * CG + channel) * KH + kh) * KW + kw) *
                       LOAD(b, ((layer * FG + f) * OH + i / SH) * OW + j / SW);
        }
    }
    STORE(c, id, sum);
}
#elif BACKWARD_WEIGHTS
__kernel void baseline(__global const real *restrict a, MATRIX_ARGUMENTS) {
    const int id = get_global_id(0), n = id % N, m = id / N % M, g = id / (M * N);
    if (g >= MATRICES) return;
    float sum = 0.0f;
    for (int k = 0; k < K; k++) sum += LOAD(a, A_AT(g, m, k)) * (B_INSIDE(k, n) ? LOAD(b, B_AT(g, k, n)) : 0.0f);
    FINISH(finish, g, m, n, &sum);
}
#else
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
#endif
#endif

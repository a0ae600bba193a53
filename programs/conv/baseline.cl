// One element of the result a work-item, straight from the definition.
#include "layout.h"

#if NC4HW4
#include "quads.h"

INLINE float lane_of(float4 quad, int lane) { return lane == 0 ? quad.x : lane == 1 ? quad.y : lane == 2 ? quad.z : quad.w; }

// An image takes only whole texels, so here a work-item computes four elements.
__kernel void baseline(SOURCE(IN_IMAGES) x, __global const real *restrict w, Y_PARAMETER,
                       __global const real *restrict bias) {
    const int id = get_global_id(0), image = id / (Y_QUADS * PIXELS), quad = id / PIXELS % Y_QUADS;
    if (image >= IMAGES) return;
    float4 sums = 0.0f;
    for (int lane = 0; lane < 4; lane++) {
        const int filter = min(4 * quad + lane, MATRICES * FG - 1);
        float sum = 0.0f;
        for (int k = 0; k < K; k++) {
            const int channel = filter / FG * CG + k % CG;
            const int2 at = x_at(image, channel / 4, ROW(k, id), COLUMN(k, id));
            sum += LOAD(w, A_AT(0, filter, k)) * lane_of(READ_PADDED(IN_IMAGES, x, W, at), channel % 4);
        }
        sums = (float4)(sums.yzw, sum);
    }
    const int2 at = (int2)(id % OW, id / OW);
    WRITE_Y(at, sums, quad);
}
#elif defined(OUT_BYTES)
#include "products/int8.h"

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
#include "products/matrix.h"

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
    OUTPUT(c, id, sum);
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

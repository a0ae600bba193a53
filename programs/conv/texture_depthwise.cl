// Depthwise in nc4hw4 (see quads.h), for one filter a channel. A work-item computes TH x TW texels of y, reading each
// texel that they need once. Neighbouring work-items take neighbouring columns. The weights' grid has a row for each
// quad and a column for each tap. With HALF_SUMS, all of a filter's products are summed in half precision.
#include "quads.h"

#define TAPS (KH * KW)
#define BLOCKS_H CEIL_DIV(OH, TH)
#define BLOCKS_W CEIL_DIV(OW, TW)
#define SPAN_H ((TH - 1) * SH + (KH - 1) * DH + 1)
#define SPAN_W ((TW - 1) * SW + (KW - 1) * DW + 1)
#define FOR_BLOCK(i, j) UNROLL for (int i = 0; i < TH; i++) UNROLL for (int j = 0; j < TW; j++)

__kernel void arrange_weights(__global const real *restrict w, TARGET(TEXTURES) weights) {
    const uint id = get_global_id(0);
    const int2 at = (int2)(id % TAPS, id / TAPS);
    if (at.y < Y_QUADS) WRITE(TEXTURES, weights, TAPS, at, quad_of_weights(w, at.y, 0, at.x));
}

__kernel WAVE_SIZE void depthwise(SOURCE(IN_IMAGES) x, SOURCE(TEXTURES) weights, Y_PARAMETER,
                                  __global const real *restrict bias) {
    const uint id = get_global_id(0), plane = id / (BLOCKS_H * BLOCKS_W);
    if (plane >= IMAGES * Y_QUADS) return;
    const int image = plane / Y_QUADS, quad = plane % Y_QUADS;
    const int top = id / BLOCKS_W % BLOCKS_H * TH, left = id % BLOCKS_W * TW;

    texel sum[TH][TW];
    FOR_BLOCK(i, j) sum[i][j] = 0;
    UNROLL for (int r = 0; r < SPAN_H; r++) {
        texel line[SPAN_W];
        UNROLL for (int s = 0; s < SPAN_W; s++) {
            const int2 at = x_at(image, quad, top * SH - PH + r, left * SW - PW + s);
            line[s] = READ_PADDED(IN_IMAGES, x, W, at);
        }
        UNROLL for (int i = 0; i < TH; i++) {
            const int below = r - i * SH;  // the top of this row's windows
            if (below >= 0 && below % DH == 0 && below / DH < KH) {
                UNROLL for (int kw = 0; kw < KW; kw++) {
                    const int2 at = (int2)(below / DH * KW + kw, quad);
                    const texel weight = READ(TEXTURES, weights, TAPS, at);
                    UNROLL for (int j = 0; j < TW; j++) sum[i][j] += weight * line[j * SW + kw * DW];
                }
            }
        }
    }

    FOR_BLOCK(i, j) {
        const int2 at = (int2)(left + j, Y_ROW(image, quad, top + i));
        const bool inside = (OH % TH == 0 || top + i < OH) && (OW % TW == 0 || left + j < OW);
        if (inside) WRITE_Y(at, convert_float4(sum[i][j]), quad);
    }
}

// A convolution in nc4hw4 as one product of quads_product.h for each group, straight from x to y. A place is an output
// pixel of any image. Groups must not share a quad.
#include "quads.h"

#define PRODUCTS MATRICES
#define PLACES N
#define TAPS (KH * KW)

#define IN_IMAGE IN_IMAGES
#define IN_WIDTH W
#define IN_CHANNELS CG
#define QUAD_STEP H
#define INPUT_AT(g, place, tap) window_at(g, place, tap)
#if PADDED
#define READ_INPUT READ_PADDED
#else
#define READ_INPUT READ
#endif

#define OUT_PARAMETER Y_PARAMETER
#define OUTPUT_AT(g, place, quad) (int2)((place) % OW, Y_ROW((place) / PIXELS, (g) * OUT_QUADS + (quad), (place) % PIXELS / OW))
#define WRITE_SUM(at, sum, g, quad) WRITE_Y(at, sum, (g) * OUT_QUADS + (quad))

INLINE int2 window_at(int g, uint place, uint tap) {
    const int image = place / PIXELS, quad = g * CEIL_DIV(CG, 4);
    const int row = place % PIXELS / OW * SH + tap / KW * DH - PH, column = place % OW * SW + tap % KW * DW - PW;
    return PADDED ? x_at(image, quad, row, column) : (int2)(column, X_ROW(image, quad, row));
}

#include "quads_product.h"

__kernel void arrange_weights(__global const real *restrict w, TARGET(TEXTURES) weights) {
    const uint id = get_global_id(0);
    const int2 at = (int2)(id % WEIGHTS_WIDTH, id / WEIGHTS_WIDTH);
    if (at.y >= Y_QUADS) return;
    const float4 filters = quad_of_weights(w, at.y, at.x % (4 * IN_QUADS), at.x / (4 * IN_QUADS));
    WRITE(TEXTURES, weights, WEIGHTS_WIDTH, at, filters);
}

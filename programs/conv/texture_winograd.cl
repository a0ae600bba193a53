// Winograd's F(2x2, 3x3) in nc4hw4 (see quads.h), in three launches. The first turns each 4x4 patch of x into 16 points.
// The second is a product of quads_product.h for each point and group, with 16 multiplications in place of a tile's 36.
// The third turns the 16 sums into a 2x2 tile of y. The two grids between them have a column for each tile of each
// image, and a row for each point and quad. They have the problem's dtype, and the transforms work in float.
#include "quads.h"

#define TILES_H CEIL_DIV(OH, 2)
#define TILES_W CEIL_DIV(OW, 2)
#define FOR_POINTS(i, j) UNROLL for (int i = 0; i < 4; i++) UNROLL for (int j = 0; j < 4; j++)

#define PRODUCTS (16 * MATRICES)
#define PLACES (IMAGES * TILES_H * TILES_W)
#define TAPS 1

#define IN_IMAGE TEXTURES
#define IN_WIDTH PLACES
#define IN_CHANNELS (4 * IN_QUADS)
#define QUAD_STEP 1
#define INPUT_AT(g, place, tap) (int2)(place, (g) * IN_QUADS)
#define READ_INPUT READ

#define OUT_PARAMETER TARGET(TEXTURES) sums
#define OUTPUT_AT(g, place, quad) (int2)(place, (g) * OUT_QUADS + (quad))
#define WRITE_SUM(at, sum, g, quad) WRITE(TEXTURES, sums, PLACES, at, sum)

#include "quads_product.h"

// The transforms along one axis: point i from three taps or from four pixels, and pixel i from four points.
INLINE float4 filter_point(int i, float4 a, float4 b, float4 c) {
    return i == 0 ? a : i == 1 ? 0.5f * (a + c + b) : i == 2 ? 0.5f * (a + c - b) : c;
}
INLINE float4 input_point(int i, float4 a, float4 b, float4 c, float4 d) {
    return i == 0 ? a - c : i == 1 ? b + c : i == 2 ? c - b : b - d;
}
INLINE float4 output_pixel(int i, float4 a, float4 b, float4 c, float4 d) { return i == 0 ? a + b + c : b - c - d; }

// A work-item takes one channel of a quad of filters.
__kernel void arrange_weights(__global const real *restrict w, TARGET(TEXTURES) weights) {
    const uint id = get_global_id(0), channel = id % WEIGHTS_WIDTH, quad = id / WEIGHTS_WIDTH;
    if (quad >= Y_QUADS) return;
    float4 across[3][4];
    UNROLL for (int row = 0; row < 3; row++) {
        float4 taps[3];
        UNROLL for (int j = 0; j < 3; j++) taps[j] = quad_of_weights(w, quad, channel, 3 * row + j);
        UNROLL for (int j = 0; j < 4; j++) across[row][j] = filter_point(j, taps[0], taps[1], taps[2]);
    }
    FOR_POINTS(i, j) {
        const int2 at = (int2)(channel, (4 * i + j) * Y_QUADS + quad);
        WRITE(TEXTURES, weights, WEIGHTS_WIDTH, at, filter_point(i, across[0][j], across[1][j], across[2][j]));
    }
}

__kernel void transform_inputs(SOURCE(IN_IMAGES) x, TARGET(TEXTURES) points) {
    const uint id = get_global_id(0), tile = id % PLACES, quad = id / PLACES;
    if (quad >= X_QUADS) return;
    const int image = tile / (TILES_H * TILES_W), top = tile / TILES_W % TILES_H * 2, left = tile % TILES_W * 2;
    float4 across[4][4];
    UNROLL for (int i = 0; i < 4; i++) {
        float4 line[4];
        UNROLL for (int j = 0; j < 4; j++) {
            const int2 at = x_at(image, quad, top - PH + i, left - PW + j);
            line[j] = convert_float4(READ_PADDED(IN_IMAGES, x, W, at));
            CLEAR_FILLING(line[j], quad, MATRICES * CG)
        }
        UNROLL for (int j = 0; j < 4; j++) across[i][j] = input_point(j, line[0], line[1], line[2], line[3]);
    }
    FOR_POINTS(i, j) {
        const int2 at = (int2)(tile, (4 * i + j) * X_QUADS + quad);
        WRITE(TEXTURES, points, PLACES, at, input_point(i, across[0][j], across[1][j], across[2][j], across[3][j]));
    }
}

__kernel void transform_outputs(SOURCE(TEXTURES) sums, Y_PARAMETER, __global const real *restrict bias) {
    const uint id = get_global_id(0), tile = id % PLACES, quad = id / PLACES;
    if (quad >= Y_QUADS) return;
    const int image = tile / (TILES_H * TILES_W), top = tile / TILES_W % TILES_H * 2, left = tile % TILES_W * 2;
    float4 across[4][2];
    UNROLL for (int i = 0; i < 4; i++) {
        float4 line[4];
        UNROLL for (int j = 0; j < 4; j++) {
            const int2 at = (int2)(tile, (4 * i + j) * Y_QUADS + quad);
            line[j] = convert_float4(READ(TEXTURES, sums, PLACES, at));
        }
        UNROLL for (int j = 0; j < 2; j++) across[i][j] = output_pixel(j, line[0], line[1], line[2], line[3]);
    }
    UNROLL for (int i = 0; i < 2; i++) {
        UNROLL for (int j = 0; j < 2; j++) {
            const float4 sum = output_pixel(i, across[0][j], across[1][j], across[2][j], across[3][j]);
            const int2 at = (int2)(left + j, Y_ROW(image, quad, top + i));
            if (top + i < OH && left + j < OW) WRITE_Y(at, sum, quad);
        }
    }
}

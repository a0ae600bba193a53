// PRODUCTS matrix products on grids of texels (see quads.h), with no local memory. Each has PLACES columns, and sums over
// TAPS runs of IN_QUADS quads of channels for OUT_QUADS quads of filters. A texel of weights holds four filters. Their
// grid has a row for each product and quad of filters, and a column for each tap and channel.
// A work-item keeps TM quads of filters at TN places in registers. Neighbouring work-items take neighbouring places.
// It reads DEPTH quads of channels at a time. With HALF_SUMS, runs of 16 products are summed in half precision.
// The kernel that includes this says where the other texels are:
//     IN_IMAGE, IN_WIDTH                            the kind and width of the input's grid
//     INPUT_AT(g, place, tap), QUAD_STEP            the first quad of a run, and the rows from one quad to the next
//     READ_INPUT, IN_CHANNELS                       READ or READ_PADDED, and the channels of a run that count
//     OUT_PARAMETER, OUTPUT_AT(g, place, quad), WRITE_SUM(at, sum, g, quad)
#pragma once
#include "quads.h"

#define IN_QUADS CEIL_DIV(CG, 4)
#define OUT_QUADS CEIL_DIV(FG, 4)
#define WEIGHTS_WIDTH (TAPS * IN_QUADS * 4)
#define SPACING CEIL_DIV(PLACES, TN)  // between a work-item's places
#define BLOCKS CEIL_DIV(OUT_QUADS, TM)
#define STRETCH (HALF_SUMS ? 4 : IN_QUADS)
#define FOR_BLOCK(i, j) UNROLL for (int i = 0; i < TM; i++) UNROLL for (int j = 0; j < TN; j++)

#if HALF_SUMS
#define PART part
#else
#define PART sum
#endif
#define ADD_CHANNEL(number, lane)                                                                       \
    if (number < IN_CHANNELS) UNROLL for (int i = 0; i < TM; i++) {                                     \
        const int2 weights_at = (int2)((tap * IN_QUADS + quad) * 4 + number, rows[i]);                  \
        const texel filters = READ(TEXTURES, weights, WEIGHTS_WIDTH, weights_at);                       \
        UNROLL for (int j = 0; j < TN; j++) PART[i][j] += filters * inputs[j].lane;                     \
    }

__kernel WAVE_SIZE void multiply(SOURCE(IN_IMAGE) in, SOURCE(TEXTURES) weights, OUT_PARAMETER,
                                 __global const real *restrict bias) {
    const uint first = get_global_id(0), block = get_global_id(1), g = block / BLOCKS, top = block % BLOCKS * TM;
    if (first >= SPACING || g >= PRODUCTS) return;
    int rows[TM];
    UNROLL for (int i = 0; i < TM; i++) rows[i] = g * OUT_QUADS + MIN(top + i, OUT_QUADS - 1);
    float4 sum[TM][TN];
    FOR_BLOCK(i, j) sum[i][j] = 0.0f;

    _Pragma("unroll 1") for (int tap = 0; tap < TAPS; tap++) {
        int2 at[TN];
        UNROLL for (int j = 0; j < TN; j++) at[j] = INPUT_AT(g, MIN(first + j * SPACING, PLACES - 1), tap);
        for (int start = 0; start < IN_QUADS; start += STRETCH) {
#if HALF_SUMS
            half4 part[TM][TN];
            FOR_BLOCK(i, j) part[i][j] = 0;
#endif
            UNROLL_BY(DEPTH) for (int quad = start; quad < MIN(start + STRETCH, IN_QUADS); quad++) {
                texel inputs[TN];
                UNROLL for (int j = 0; j < TN; j++) {
                    const int2 input_at = (int2)(at[j].x, at[j].y + quad * QUAD_STEP);
                    inputs[j] = READ_INPUT(IN_IMAGE, in, IN_WIDTH, input_at);
                    CLEAR_FILLING(inputs[j], quad, IN_CHANNELS)
                }
                ADD_CHANNEL(0, x)
                ADD_CHANNEL(1, y)
                ADD_CHANNEL(2, z)
                ADD_CHANNEL(3, w)
            }
#if HALF_SUMS
            FOR_BLOCK(i, j) sum[i][j] += convert_float4(part[i][j]);
#endif
        }
    }

    // The sums move up to the first place in turn. Mesa leaves a loop with a long epilogue rolled, and an index into them
    // would then put them into private memory.
    UNROLL for (int at = 0; at < TM * TN; at++) {
        const uint place = first + at % TN * SPACING, quad = top + at / TN;
        const int2 output_at = OUTPUT_AT(g, place, quad);
        if (place < PLACES && quad < OUT_QUADS) WRITE_SUM(output_at, sum[0][0], g, quad);
        UNROLL for (int to = 0; to < TM * TN - 1; to++) sum[to / TN][to % TN] = sum[(to + 1) / TN][(to + 1) % TN];
    }
}

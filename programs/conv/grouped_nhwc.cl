// Groups of a few channels in NHWC, as ResNeXt has, which would fill little of a matrix core's tile.
// A work-item computes 4 filters of one group at TW pixels of a row, and reads the group's channels 4 at a time.
// Neighbouring work-items take neighbouring filters.
#include "layout.h"
#include "products/matrix.h"

#define FILTERS (MATRICES * M)
#define VECTORS (FILTERS / 4)
#define BLOCKS_W CEIL_DIV(OW, TW)
#define SPAN_W ((TW - 1) * SW + (KW - 1) * DW + 1)

// Padding reads as zero. Halves are widened only after that choice, so that no load has to wait for another.
#if CK_FLOAT16 && HALVES_AS_WORDS
#define LOAD_IF(inside, p) four_from_words((inside) ? *(__global const uint2 *)(p) : (uint2)0)
#else
#define LOAD_IF(inside, p) ((inside) ? LOAD4(p, 0) : (float4)0.0f)
#endif

// Turns w into floats in the order [tap][channel][filter], ahead of time.
__kernel void filters_last(__global const real *restrict w, __global float *restrict taps) {
    const int id = get_global_id(0), filter = id % FILTERS, channel = id / FILTERS % CG, tap = id / (FILTERS * CG);
    if (tap < KH * KW) taps[id] = LOAD(w, (filter * CG + channel) * (KH * KW) + tap);
}

__kernel void grouped_nhwc(__global const float4 *restrict taps, MATRIX_ARGUMENTS) {
    const uint id = get_global_id(0), row = id / (VECTORS * BLOCKS_W);
    if (row >= IMAGES * OH) return;
    const int filter = id % VECTORS * 4, left = id / VECTORS % BLOCKS_W * TW;
    const int top = (int)(row % OH) * SH - PH;
    b += (((int)(row / OH) * H + top) * W + left * SW - PW) * (MATRICES * CG) + filter / M * CG;  // the window's corner
    taps += filter / 4;

    float4 sum[TW];
    UNROLL for (int j = 0; j < TW; j++) sum[j] = HAS_BIAS ? LOAD4(bias, filter) : (float4)0.0f;
    UNROLL_BY(1) for (int channel = 0; channel < CG; channel += 4) {
        UNROLL_BY(ROWS_AT_ONCE) for (int kh = 0; kh < KH; kh++) {
            float4 line[SPAN_W];
            UNROLL for (int s = 0; s < SPAN_W; s++) {
                const bool inside = ((uint)(top + kh * DH) < H) & ((uint)(left * SW - PW + s) < W);
                line[s] = LOAD_IF(inside, b + (kh * DH * W + s) * (MATRICES * CG) + channel);
            }
            UNROLL for (int kw = 0; kw < KW; kw++) {
                __global const float4 *weights = taps + ((kh * KW + kw) * CG + channel) * VECTORS;
                UNROLL for (int j = 0; j < TW; j++) {
                    const float4 x = line[j * SW + kw * DW];
                    sum[j] += weights[0] * x.x;
                    sum[j] += weights[VECTORS] * x.y;
                    sum[j] += weights[2 * VECTORS] * x.z;
                    sum[j] += weights[3 * VECTORS] * x.w;
                }
            }
        }
    }
    UNROLL for (int j = 0; j < TW; j++) {
        const int at = (row * OW + left + j) * FILTERS + filter;
        if (OW % TW == 0 || left + j < OW) {
            if (READS_C) sum[j] += beta * LOAD4(c, at);
            OUTPUT4(c, at, ACTIVATED(sum[j]));
        }
    }
}

// Depthwise (one input channel a group) in NHWC. A work-item computes VW adjacent channels of TH x TW pixels,
// reading each input that they need once. Neighbouring work-items take neighbouring channels.
#include "layout.h"
#include "products/matrix.h"

#define CHANNELS (MATRICES * M)
#define VECTORS (CHANNELS / VW)
#define BLOCKS_H CEIL_DIV(OH, TH)
#define BLOCKS_W CEIL_DIV(OW, TW)
#define SPAN_H ((TH - 1) * SH + (KH - 1) * DH + 1)
#define SPAN_W ((TW - 1) * SW + (KW - 1) * DW + 1)
#define FOR_BLOCK(i, j) UNROLL for (int i = 0; i < TH; i++) UNROLL for (int j = 0; j < TW; j++)

// Padding reads as zero. Halves are widened only after that choice, so that no load has to wait for another.
#if CK_FLOAT16 && PTX && VW == 8
#define LOAD_IF(inside, p) widen8((inside) ? load_16_bytes(p) : (uint4)0)
#elif CK_FLOAT16 && HALVES_AS_WORDS && VW == 4
#define LOAD_IF(inside, p) four_from_words((inside) ? *(__global const uint2 *)(p) : (uint2)0)
#elif CK_FLOAT16 && HALVES_AS_WORDS && VW == 2
#define LOAD_IF(inside, p) two_from_word((inside) ? *(__global const uint *)(p) : 0)
#else
#define LOAD_IF(inside, p) ((inside) ? LOADV(p, 0) : (floatv)0.0f)
#endif

// Turns w into [tap][channel], ahead of time.
__kernel void taps_first(__global const real *restrict w, __global real *restrict taps) {
    const int id = get_global_id(0);
    if (id < KH * KW * CHANNELS) STORE(taps, id, LOAD(w, id % CHANNELS * (KH * KW) + id / CHANNELS));
}

__kernel void depthwise_nhwc(__global const real *restrict taps, MATRIX_ARGUMENTS) {
    const uint id = get_global_id(0), band = id / (VECTORS * BLOCKS_W);
    if (band >= IMAGES * BLOCKS_H) return;
    const int channel = id % VECTORS * VW, left = id / VECTORS % BLOCKS_W * TW;
    const int image = band / BLOCKS_H, top = band % BLOCKS_H * TH;
    // The window's corner. VW is 1 where a group has several filters, which share their input.
    b += ((image * H + top * SH - PH) * W + left * SW - PW) * MATRICES + channel / M;
    taps += channel;

    floatv sum[TH][TW];
    FOR_BLOCK(i, j) sum[i][j] = HAS_BIAS ? LOADV(bias, channel) : (floatv)0.0f;
#if ROLLED  // which takes fewer registers, and skips the rows of padding
    _Pragma("unroll 1") for (int r = 0; r < SPAN_H; r++) {
        if ((uint)(top * SH - PH + r) >= H) continue;
#else
    UNROLL for (int r = 0; r < SPAN_H; r++) {
#endif
        floatv line[SPAN_W];
        UNROLL for (int s = 0; s < SPAN_W; s++) {
            const bool inside = (ROLLED || (uint)(top * SH - PH + r) < H) & ((uint)(left * SW - PW + s) < W);
            line[s] = LOAD_IF(inside, b + (r * W + s) * MATRICES);
        }
        UNROLL for (int i = 0; i < TH; i++) {
            const int below = r - i * SH;  // the top of this row's windows
            if (below >= 0 && below % DH == 0 && below / DH < KH) {
                UNROLL for (int kw = 0; kw < KW; kw++) {
                    const floatv weight = LOADV(taps, (below / DH * KW + kw) * CHANNELS);
                    UNROLL for (int j = 0; j < TW; j++) sum[i][j] += weight * line[j * SW + kw * DW];
                }
            }
        }
    }
    FOR_BLOCK(i, j) {
        ACTIVATE_VECTOR(sum[i][j]);
        const bool inside = (OH % TH == 0 || top + i < OH) && (OW % TW == 0 || left + j < OW);
        if (inside) OUTPUTV(c, ((image * OH + top + i) * OW + left + j) * CHANNELS + channel, sum[i][j]);
    }
}

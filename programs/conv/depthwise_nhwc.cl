// Depthwise (one input channel a group) in NHWC. A work-item computes VW adjacent channels of TW adjacent pixels,
// reading each input that they need once. Neighbouring work-items take neighbouring channels.
#include "layout.h"
#include "products/matrix.h"

#define CHANNELS (MATRICES * M)
#define VECTORS (CHANNELS / VW)
#define BLOCKS_W CEIL_DIV(OW, TW)
#define SPAN_W ((TW - 1) * SW + (KW - 1) * DW + 1)

// Turns w into [tap][channel], ahead of time.
__kernel void taps_first(__global const real *restrict w, __global real *restrict taps) {
    const int id = get_global_id(0);
    if (id < KH * KW * CHANNELS) STORE(taps, id, LOAD(w, id % CHANNELS * (KH * KW) + id / CHANNELS));
}

__kernel void depthwise_nhwc(__global const real *restrict taps, MATRIX_ARGUMENTS) {
    const uint id = get_global_id(0), line = id / (VECTORS * BLOCKS_W);
    if (line >= IMAGES * OH) return;
    const int channel = id % VECTORS * VW, left = id / VECTORS % BLOCKS_W * TW, image = line / OH, top = line % OH;

    floatv sum[TW];
    UNROLL for (int j = 0; j < TW; j++) sum[j] = HAS_BIAS ? LOADV(bias, channel) : (floatv)0.0f;
    UNROLL for (int kh = 0; kh < KH; kh++) {
        const int row = top * SH - PH + kh * DH;
        floatv weights[KW];
        UNROLL for (int kw = 0; kw < KW; kw++) weights[kw] = LOADV(taps, (kh * KW + kw) * CHANNELS + channel);
        UNROLL for (int s = 0; s < SPAN_W; s++) {
            const int column = left * SW - PW + s;
            const bool inside = (uint)row < H && (uint)column < W;
            // VW is 1 where a group has several filters, which share their input.
            const int at = ((image * H + row) * W + column) * MATRICES + channel / M;
            const floatv x = inside ? LOADV(b, at) : (floatv)0.0f;
            UNROLL for (int kw = 0; kw < KW; kw++) {
                const int before = s - kw * DW;
                if (before >= 0 && before % SW == 0 && before / SW < TW) sum[before / SW] += weights[kw] * x;
            }
        }
    }
    UNROLL for (int j = 0; j < TW; j++) {
        sum[j] = ACTIVATED(sum[j]);
        if (OW % TW == 0 || left + j < OW) OUTPUTV(c, (line * OW + left + j) * CHANNELS + channel, sum[j]);
    }
}

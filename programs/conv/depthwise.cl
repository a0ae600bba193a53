// Depthwise (one input channel a group) for GPUs. A work-item computes TH x TW outputs of one plane,
// reading each input that they need once. Neighbouring work-items take neighbouring columns.
#include "layout.h"
#include "products/matrix.h"

#define BLOCKS_H CEIL_DIV(OH, TH)
#define BLOCKS_W CEIL_DIV(OW, TW)
#define SPAN_H ((TH - 1) * SH + (KH - 1) * DH + 1)
#define SPAN_W ((TW - 1) * SW + (KW - 1) * DW + 1)
// Inputs under the outputs come as aligned vectors where the sizes allow; the margins come one by one.
#define QUADS (W % 4 == 0 && TW * SW % 4 == 0 && BLOCKS_W * TW * SW <= W ? TW * SW / 4 : 0)

__kernel void depthwise(__global const real *restrict a, MATRIX_ARGUMENTS) {
    const uint id = get_global_id(0), plane = id / (BLOCKS_H * BLOCKS_W);
    if (plane >= IMAGES * MATRICES * M) return;
    const int top = id / BLOCKS_W % BLOCKS_H * TH, left = id % BLOCKS_W * TW, channel = plane % (MATRICES * M);
    __global const real *x = b + plane / M * (H * W) + left * SW;

    float sum[TH][TW];
    const float start = HAS_BIAS ? LOAD(bias, channel) : 0.0f;
    UNROLL for (int i = 0; i < TH; i++) UNROLL for (int j = 0; j < TW; j++) sum[i][j] = start;

    UNROLL for (int r = 0; r < SPAN_H; r++) {
        const int row = top * SH - PH + r;
        const bool inside = (uint)row < H;
        float line[SPAN_W + PW + TW * SW];
        UNROLL for (int s = 0; s < SPAN_W; s++)
            if (s < PW || s >= PW + 4 * QUADS)
                line[s] = inside && (uint)(left * SW - PW + s) < W ? LOAD(x, row * W + s - PW) : 0.0f;
        UNROLL for (int q = 0; q < QUADS; q++) {
            const float4 quad = inside ? LOAD4(x, row * W + 4 * q) : (float4)0.0f;
            const int s = PW + 4 * q;
            line[s] = quad.x, line[s + 1] = quad.y, line[s + 2] = quad.z, line[s + 3] = quad.w;
        }
        UNROLL for (int i = 0; i < TH; i++) {
            const int below = r - i * SH;  // the top of this row's windows
            if (below >= 0 && below % DH == 0 && below / DH < KH) {
                UNROLL for (int kw = 0; kw < KW; kw++) {
                    const float weight = LOAD(a, (channel * KH + below / DH) * KW + kw);
                    UNROLL for (int j = 0; j < TW; j++) sum[i][j] += weight * line[j * SW + kw * DW];
                }
            }
        }
    }

    UNROLL for (int i = 0; i < TH; i++) {
        if (OH % TH && top + i >= OH) continue;
        const int at = plane * PIXELS + (top + i) * OW + left;
        UNROLL for (int j = 0; j < TW; j++) sum[i][j] = ACTIVATED(sum[i][j]);
#if TW == 4 && OW % 4 == 0
        OUTPUT4(c, at, ((float4)(sum[i][0], sum[i][1], sum[i][2], sum[i][3])));
#else
        UNROLL for (int j = 0; j < TW; j++) if (OW % TW == 0 || left + j < OW) OUTPUT(c, at + j, sum[i][j]);
#endif
    }
}

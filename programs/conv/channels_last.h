// Copies x for the cores that need 16 aligned bytes of channels at a time. The copy is [IMAGES, H, W, MATRICES, CG].
// x itself is FROM_H x FROM_W, in NHWC if FROM_NHWC, and has W_CG channels in a group. The copy may do some of the
// convolution's own indexing, for which it has strides, a padding and a dilation of its own (FROM_SH and so on):
// - for a 1x1 filter, it has only the pixels that the strides reach;
// - for very few channels, a pixel holds the channels of all UNFOLDED taps along W, and KW is 1.
// The rest of the CG channels are zeros, or in int8 anything.
#pragma once
#include "element.h"

#ifdef FROM_H
#if CK_FLOAT16
typedef ushort copied;
#else
typedef uchar copied;
#endif
#define COPIED_RUN (int)(16 / sizeof(copied))
#define COPIED_RUNS (MATRICES * CG / COPIED_RUN)  // in a pixel
// Neighbouring work-items take a whole pixel if that is how x lies, or else fill a 32-byte sector.
#define TOGETHER (FROM_NHWC ? COPIED_RUNS : COPIED_RUNS % 2 ? 1 : 2)

// A work-item writes 16 bytes of one pixel.
__kernel void copy_channels_last(__global const copied *restrict x, __global uint4 *restrict copy) {
    const uint id = get_global_id(0), pixel = id / TOGETHER % (H * W), layer = id / (TOGETHER * H * W);
    const uint image = layer / (COPIED_RUNS / TOGETHER);
    const uint run = layer % (COPIED_RUNS / TOGETHER) * TOGETHER + id % TOGETHER;
    if (image >= IMAGES) return;
    const uint g = run / (CG / COPIED_RUN), first = run % (CG / COPIED_RUN) * COPIED_RUN;
    const int row = pixel / W * FROM_SH, left = pixel % W * FROM_SW - FROM_PW;
    const int pixel_stride = FROM_NHWC ? MATRICES * W_CG : 1, channel_stride = FROM_NHWC ? 1 : FROM_H * FROM_W;
    x += image * (MATRICES * W_CG * FROM_H * FROM_W) + row * FROM_W * pixel_stride + g * W_CG * channel_stride;
#if !CK_FLOAT16 && defined(__x86_64__)  // one unaligned load will do, since weights of zero cancel any other bytes
    const int start = left * W_CG + first;
    if (FROM_NHWC && MATRICES == 1 && FROM_DW == 1 && left >= 0 && start + 16 <= FROM_W * W_CG) {
        copy[(image * (H * W) + pixel) * COPIED_RUNS + run] = as_uint4(vload16(0, x + start));
        return;
    }
#endif
    uint words[4] = {0, 0, 0, 0};
    UNROLL for (int i = 0; i < COPIED_RUN; i++) {
        const int tap = UNFOLDED > 1 ? (first + i) / W_CG : 0, channel = first + i - tap * W_CG;
        const int column = left + tap * FROM_DW;
        const bool is_channel = UNFOLDED * W_CG == CG || first + i < UNFOLDED * W_CG;
        const bool present = is_channel && (UNFOLDED == 1 || (uint)column < FROM_W);
        const uint element = present ? x[column * pixel_stride + channel * channel_stride] : 0;
        words[i * sizeof(copied) / 4] |= element << i * sizeof(copied) % 4 * 8;
    }
    copy[(image * (H * W) + pixel) * COPIED_RUNS + run] = (uint4)(words[0], words[1], words[2], words[3]);
}
#endif

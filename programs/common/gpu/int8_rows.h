// The weights of the int8 cores that read along k, as rows[g][channel][k]. A convolution's are first put in that order.
#pragma once
#include "products/int8.h"

__kernel void pack_weights(__global const uchar *restrict weights, __global uchar *restrict rows) {
    const int id = get_global_id(0), k = id % K, channel = id / K % CHANNELS, g = id / (CHANNELS * K);
    if (g < MATRICES) rows[id] = WEIGHT_INSIDE(g, channel, k) ? weights[WEIGHT_AT(g, channel, k)] : 0;
}

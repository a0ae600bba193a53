// x and y are [ROWS, WIDTH]. With v = SIGN * x and scale = |beta|, y = exp(scale * (v - max v)) / their sum,
// so no exponent is positive, whatever the sign of beta. For beta = 0, SIGN is 0 and scale is 1.
#pragma once
#include "element.h"

// The parameters of kernels, and of the functions they call: Oclgrind cannot inline `restrict`.
#define SOFTMAX_ARGUMENTS __global const real *restrict x, __global real *restrict y, float scale
#define SOFTMAX_OPERANDS __global const real *x, __global real *y, float scale
#define SIGNED(x) (SIGN == 1 ? (x) : (float)SIGN * (x))
// Maxima start here, not at -infinity, so that a stretch of -infinity gives zeros instead of NaN.
#define LOWEST (-FLT_MAX)
// For floats or vectors. A NaN may be lost here; it still reaches the sum.
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define ADD(a, b) ((a) + (b))

// Folds the lanes of a vector into `result`.
#define FOLD_LANES(result, combine, vector)                                                                       \
    {                                                                                                             \
        Lanes lanes = {vector};                                                                                   \
        UNROLL for (int half_ = VW / 2; half_; half_ /= 2)                                                        \
            UNROLL for (int i = 0; i < half_; i++) lanes.lane[i] = combine(lanes.lane[i], lanes.lane[i + half_]); \
        result = lanes.lane[0];                                                                                   \
    }

// A row split in PARTS has a maximum and a sum for each part. This joins them.
#define JOIN_PARTS(whole, stats)                                                 \
    whole = (float2)(LOWEST, 0.0f);                                              \
    for (int at = 0; at < PARTS; at++) whole.x = LARGER((stats)[at].x, whole.x); \
    for (int at = 0; at < PARTS; at++) whole.y += (stats)[at].y * exp(scale * ((stats)[at].x - whole.x));

// x and y are [ROWS, WIDTH]. With v = SIGN * x and scale = |beta|, y = exp(scale * (v - max v)) / their sum,
// so no exponent is positive, whatever the sign of beta. For beta = 0, SIGN is 0 and scale is 1.
// LOG gives log y instead. For another axis than the last, they are [ROWS / INNER, WIDTH, INNER].
#pragma once
#include "team.h"

// The parameters of kernels, and of the functions they call: Oclgrind cannot inline `restrict`.
#define SOFTMAX_ARGUMENTS __global const real *restrict x, __global real *restrict y, float scale
#define SOFTMAX_OPERANDS __global const real *x, __global real *y, float scale
#define SIGNED(x) (SIGN == 1 ? (x) : (float)SIGN * (x))
// Maxima start here, not at -infinity, so that a stretch of -infinity gives zeros instead of NaN.
#define LOWEST (-FLT_MAX)
// For floats or vectors. A NaN may be lost here; it still reaches the sum.
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

// y from its exponent, given SHARE of the row's sum.
#if LOG
#define SHARE(sum) log(sum)
#define RESULT(exponent, share) ((exponent) - (share))
#else
#define SHARE(sum) (1.0f / (sum))
#define RESULT(exponent, share) (exp(exponent) * (share))
#endif

// A row split in PARTS has a maximum and a sum for each part. This joins them.
#define JOIN_PARTS(whole, stats)                                                 \
    whole = (float2)(LOWEST, 0.0f);                                              \
    for (int at = 0; at < PARTS; at++) whole.x = LARGER((stats)[at].x, whole.x); \
    for (int at = 0; at < PARTS; at++) whole.y += (stats)[at].y * exp(scale * ((stats)[at].x - whole.x));

// The forward pass in integers: x is M x K of uchar, w is N x K of char, and y is M x N of OUT_BYTES each.
// Sums are 32 bits wide and wrap, as the hardware's do. All that follows them saturates.
#pragma once
#pragma OPENCL FP_CONTRACT OFF  // every step is rounded to float, so that all devices give the same bits
#include "element.h"

#if OUT_FLOAT
typedef float result;
#define SATURATE(x) (x)
#elif OUT_BYTES == 4
typedef int result;
#define SATURATE convert_int_sat_rte
#elif OUT_SIGNED
typedef char result;
#define SATURATE convert_char_sat_rte
#else
typedef uchar result;
#define SATURATE convert_uchar_sat_rte
#endif

// The parameters of kernels, and of the functions they call: Oclgrind cannot inline `restrict`.
#define INT8_PARAMETERS(kind)                                                                           \
    __global const uchar *kind x, __global const char *kind w, __global result *kind y,                 \
        __global const int *kind bias, float alpha, float beta, __global const float *kind scales
#define INT8_NAMES x, w, y, bias, alpha, beta, scales

INLINE void finish(INT8_PARAMETERS(), int m, int n, uint sum) {
    const int biased = HAS_BIAS ? add_sat(as_int(sum), bias[n]) : as_int(sum);
#if STAYS_WHOLE  // nothing to scale or add, so no bit is lost to a float
    y[m * N + n] = SATURATE(RELU || RELU_FIRST ? max(biased, 0) : biased);
#else
    float value = (float)biased * (PER_CHANNEL ? scales[n] : alpha);
    if (RELU_FIRST) value = RECTIFY(value);
    if (READS_C) value = value + beta * (float)y[m * N + n];
    y[m * N + n] = SATURATE(RELU ? RECTIFY(value) : value);
#endif
}

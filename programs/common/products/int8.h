// matrix.h's counterpart for integers: a product of uchar activations and char weights, into a C of OUT_BYTES each.
// Sums are 32 bits wide and wrap, as the hardware's do. All that follows them saturates.
// Only a layer with a float result takes a model's epilogue (see epilogue.h).
// A is the weights if A_IS_WEIGHTS, and B otherwise. Each output channel has a bias and, if PER_CHANNEL, a scale.
#pragma once
#pragma OPENCL FP_CONTRACT OFF  // every step is rounded to float, so that all devices give the same bits
#include "layers/epilogue.h"

#ifndef A_INSIDE
#define A_INSIDE(g, m, k) true
#endif

// The same product as a layer, whose results are for some output CHANNELS at some PLACES: rows of x, or pixels.
// Both operands have runs of B_K_RUN adjacent k, except a convolution's weights.
#if A_IS_WEIGHTS
#define CHANNELS M
#define PLACES N
#define WEIGHT_AT A_AT
#define WEIGHT_INSIDE A_INSIDE
#define ACTIVATION_AT(g, place, k) B_AT(g, k, place)
#define ACTIVATION_INSIDE(place, k) (B_INSIDE(k, place))
#define OUTPUT_AT(g, place, channel) C_AT(g, channel, place)
#else
#define CHANNELS N
#define PLACES M
#define WEIGHT_AT(g, channel, k) B_AT(g, k, channel)
#define WEIGHT_INSIDE(g, channel, k) true
#define ACTIVATION_AT A_AT
#define ACTIVATION_INSIDE(place, k) true
#define OUTPUT_AT C_AT
#endif

#if OUT_FLOAT
typedef float result;
#elif OUT_BYTES == 4
typedef int result;
#define SATURATE convert_int_sat
#elif OUT_SIGNED
typedef char result;
#define SATURATE convert_char_sat
#else
typedef uchar result;
#define SATURATE convert_uchar_sat
#endif
#if OUT_FLOAT
#define ROUNDED(x) (x)
#else
#define ROUNDED PASTE(SATURATE, _rte)
#endif

// The parameters of kernels, and of the functions they call: Oclgrind cannot inline `restrict`.
#define MATRIX_PARAMETERS(kind)                                                                                     \
    __global const uchar *kind b, __global result *kind c EPILOGUE_PARAMETERS(kind), __global const int *kind bias, \
        float alpha, float beta, __global const float *kind scales
#define MATRIX_ARGUMENTS MATRIX_PARAMETERS(restrict)
#define MATRIX_OPERANDS MATRIX_PARAMETERS()
#define MATRIX_NAMES b, c EPILOGUE_NAMES, bias, alpha, beta, scales

// The value to store for a sum.
INLINE result completed(MATRIX_OPERANDS, int g, int m, int n, uint sum) {
    const int channel = A_IS_WEIGHTS ? g * M + m : n;
    const int biased = HAS_BIAS ? add_sat(as_int(sum), bias[channel]) : as_int(sum);
#if STAYS_WHOLE  // nothing to scale or add, so no bit is lost to a float
    return SATURATE(RELU || RELU_FIRST ? max(biased, 0) : biased);
#else
    float value = (float)biased * (PER_CHANNEL ? scales[channel] : alpha);
    if (RELU_FIRST) value = RECTIFY(value);
    if (READS_C) value = value + beta * (float)c[C_AT(g, m, n)];
    return ROUNDED(RELU ? RECTIFY(value) : value);
#endif
}

INLINE void finish(MATRIX_OPERANDS, int g, int place, int channel, uint sum) {
    const int m = A_IS_WEIGHTS ? channel : place, n = A_IS_WEIGHTS ? place : channel;
    OUTPUT(c, C_AT(g, m, n), completed(MATRIX_NAMES, g, m, n, sum));
}

// A model's epilogue takes eight neighbouring channels at once, whose biases and scales then load as vectors.
#if EPILOGUE && EPILOGUE_ROW % 8 == 0 && CHANNELS % 8 == 0 && (!A_IS_WEIGHTS || C_N_RUN == 1)
#define FINISHES_EIGHT 1
INLINE void finish_eight(MATRIX_OPERANDS, int g, int place, int channel, int8 sums) {
    const int first = g * CHANNELS + channel;
    if (HAS_BIAS) sums += *(__global const int8 *)(bias + first);  // a model's cannot overflow
    const float8 factors = PER_CHANNEL ? *(__global const float8 *)(scales + first) : (float8)alpha;
    OUTPUT8(c, OUTPUT_AT(g, place, channel), convert_float8(sums) * factors);
}
#endif

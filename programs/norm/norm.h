// x and y are [ROWS, WIDTH]. LAYER is 1 for LayerNorm, and 0 for RMSNorm.
//
// A mean in float is off by a rounding of its own size, which can be much of a row's spread. So it serves only as a
// `centre`. A second pass sums the distances from that centre, and their squares, and those give the rest of the mean
// and the variance.
#pragma once
#include "team.h"

// The parameters of kernels, and of the functions they call: Oclgrind cannot inline `restrict`.
#define NORM_PARAMETERS(kind)                                                                   \
    __global const real *kind x, __global const real *kind weight, __global const real *kind bias, \
        __global real *kind y, float epsilon

// Declares `rest` and `factor`, given the sums of a row's distances from its centre and of their squares.
#define CONCLUDE(distances, squares)                            \
    const float rest = LAYER ? (distances) / WIDTH : 0.0f;      \
    const float variance = (squares) / WIDTH - rest * rest;     \
    const float factor = rsqrt(RECTIFY(variance) + epsilon);

// The result for the elements from `at` on. `load` reads as many as `distance` has.
#define NORMALISED(distance, at, load) \
    (((distance) - rest) * factor * load(weight, at) + (LAYER ? load(bias, at) : 0.0f))

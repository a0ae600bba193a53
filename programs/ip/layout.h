// Every pass in floats is one product of plain matrices; program.py says which. Forward, a column of c is an
// output channel, with its own bias and, if PER_CHANNEL, its own scale.
#pragma once
#include "bias_gradient.h"
#include "dense.h"

#define MORE_PARAMETERS(kind) , __global const real *kind scales
#define MORE_NAMES , scales
#define BIASED(x, n, load) (HAS_BIAS ? (x) + load(bias, n) : (x))
#define TIMES_SCALE(x, n, load) (PER_CHANNEL ? (x) * load(scales, n) : alpha * (x))
#if RELU_FIRST
#define SCALED(x, g, m, n, load) RECTIFY(TIMES_SCALE(BIASED(x, n, load), n, load))
#else
#define SCALED(x, g, m, n, load) TIMES_SCALE(BIASED(x, n, load), n, load)
#endif

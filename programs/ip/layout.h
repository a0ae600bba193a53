// Every pass is one product of plain matrices; program.py says which. Forward, a column of c is an
// output channel, with its own bias and, if PER_CHANNEL, its own scale.
#pragma once
#include "element.h"
#include "products/dense.h"

#ifndef OUT_BYTES  // int8 finishes its sums in products/int8.h
#include "layers/bias_gradient.h"

#define MORE_PARAMETERS(kind) , __global const real *kind scales
#define MORE_NAMES , scales
#define BIASED(x, n, load) (HAS_BIAS ? (x) + load(bias, n) : (x))
#define TIMES_SCALE(x, n, load) (PER_CHANNEL ? (x) * load(scales, n) : TIMES_ALPHA(x))
#if RELU_FIRST
#define SCALED(x, g, m, n, load) RECTIFY(TIMES_SCALE(BIASED(x, n, load), n, load))
#else
#define SCALED(x, g, m, n, load) TIMES_SCALE(BIASED(x, n, load), n, load)
#endif
#endif

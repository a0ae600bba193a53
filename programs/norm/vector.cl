// For CPUs: a work-item, alone in its group, runs along BAND rows with vectors of VW floats.
#include "norm.h"

#define CHAINS 4  // of additions, side by side
#define IN_CHAINS (WIDTH - WIDTH % (CHAINS * VW))
#define IN_VECTORS (WIDTH - WIDTH % VW)

#define ADD_VECTOR(chain, at)                                \
    {                                                        \
        const floatv distance = LOADV_ANY(x, at) - centre;   \
        sums[chain] += distance;                             \
        squares[chain] += distance * distance;               \
    }

// Returns the sum of the row's distances from `centre`, and the sum of their squares.
INLINE float2 sums_about(__global const real *x, float centre) {
    floatv sums[CHAINS], squares[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = squares[i] = 0.0f;
    for (int at = 0; at < IN_CHAINS; at += CHAINS * VW) {
        UNROLL for (int i = 0; i < CHAINS; i++) ADD_VECTOR(i, at + i * VW)
    }
    UNROLL for (int i = 0; i < (IN_VECTORS - IN_CHAINS) / VW; i++) ADD_VECTOR(i, IN_CHAINS + i * VW)
    float sum, square;
    FOLD_LANES(sum, ADD, (sums[0] + sums[1]) + (sums[2] + sums[3]))
    FOLD_LANES(square, ADD, (squares[0] + squares[1]) + (squares[2] + squares[3]))
    for (int at = IN_VECTORS; at < WIDTH; at++) {
        const float distance = LOAD(x, at) - centre;
        sum += distance;
        square += distance * distance;
    }
    return (float2)(sum, square);
}

HOT void one_row(NORM_PARAMETERS()) {
    const float centre = LAYER ? sums_about(x, 0.0f).x / WIDTH : 0.0f;
    const float2 sums = sums_about(x, centre);
    CONCLUDE(sums.x, sums.y)
    for (int at = 0; at < IN_VECTORS; at += VW) {
        const floatv result = NORMALISED(LOADV_ANY(x, at) - centre, at, LOADV_ANY);
        STOREV_ANY(y, at, result);
        PREFETCH(x + WIDTH + at);
    }
    for (int at = IN_VECTORS; at < WIDTH; at++) STORE(y, at, NORMALISED(LOAD(x, at) - centre, at, LOAD));
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void vector(NORM_PARAMETERS(restrict)) {
    const int first = get_global_id(0) * BAND;
    for (int row = first; row < min(first + BAND, ROWS); row++)
        one_row(x + row * WIDTH, weight, bias, y + row * WIDTH, epsilon);
}

// Reductions over the lanes of a vector, and over a team of LANES work-items.
#pragma once
#include "element.h"

#define ADD(a, b) ((a) + (b))

// Folds the lanes of a vector into `result`, by halves. `combine` must take vectors too.
#define FOLD_LANES(result, combine, vector) PASTE(FOLD_, VW)(result, combine, vector)
#define FOLD_1(result, combine, vector) result = vector;
#define FOLD_2(result, combine, vector) { const float2 v2 = vector; FOLD_1(result, combine, combine(v2.lo, v2.hi)) }
#define FOLD_4(result, combine, vector) { const float4 v4 = vector; FOLD_2(result, combine, combine(v4.lo, v4.hi)) }
#define FOLD_8(result, combine, vector) { const float8 v8 = vector; FOLD_4(result, combine, combine(v8.lo, v8.hi)) }
#define FOLD_16(result, combine, vector) { const float16 v16 = vector; FOLD_8(result, combine, combine(v16.lo, v16.hi)) }

#define LEADERS MIN(LANES, 16)
#define TEAM_FLOATS (LANES + LEADERS)

// Gives every member the combination of all their `value`s, in at most two barriers.
// `shared` has TEAM_FLOATS floats for this team, and serves only this one reduction.
#define TEAM_REDUCE(value, combine, shared, lane)                                                                   \
    if (LANES > 1) {                                                                                                \
        (shared)[lane] = value;                                                                                     \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                               \
        if (LANES > LEADERS) {                                                                                      \
            if ((lane) < LEADERS) {                                                                                 \
                UNROLL for (int i = LEADERS; i < LANES; i += LEADERS) value = combine(value, (shared)[i + (lane)]); \
                (shared)[LANES + (lane)] = value;                                                                   \
            }                                                                                                       \
            barrier(CLK_LOCAL_MEM_FENCE);                                                                           \
        }                                                                                                           \
        __local const float *last = (shared) + (LANES > LEADERS ? LANES : 0);                                       \
        value = last[0];                                                                                            \
        UNROLL for (int i = 1; i < LEADERS; i++) value = combine(value, last[i]);                                   \
    }

// Reductions over the lanes of a vector, and over a team of LANES work-items.
#pragma once
#include "element.h"

#define ADD(a, b) ((a) + (b))

// Folds the lanes of a vector into `result`.
#define FOLD_LANES(result, combine, vector)                                                                       \
    {                                                                                                             \
        Lanes lanes = {vector};                                                                                   \
        UNROLL for (int half_ = VW / 2; half_; half_ /= 2)                                                        \
            UNROLL for (int i = 0; i < half_; i++) lanes.lane[i] = combine(lanes.lane[i], lanes.lane[i + half_]); \
        result = lanes.lane[0];                                                                                   \
    }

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

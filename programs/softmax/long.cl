// For rows too long for registers. A group of LANES work-items takes one of a row's PARTS, and finds its
// maximum and sum in one pass, rescaling the sum as the maximum grows. A second pass writes y.
//   HELD  loads that a work-item has in flight     VW  elements in one load (see rows.h)
#include "rows.h"

#define STRIDE (LANES * HELD * VW)
#define STEPS CEIL_DIV(CEIL_DIV(LONGEST_BODY, STRIDE), PARTS)
#define FOR_HELD(i) UNROLL for (int i = 0; i < HELD; i++)
#define AT(step, i) ((int)(get_group_id(0) % PARTS * STEPS + (step)) * STRIDE + ((i) * LANES + lane) * VW)
#define IN_ROW(step, i) (STEPS * PARTS * STRIDE == SHORTEST_BODY || AT(step, i) < LENGTH(row))
#define OWN_ROW() row_number(get_group_id(0) / PARTS, get_group_id(0) % PARTS * LANES + lane)
#define LOAD_STEP(v, step) \
    FOR_HELD(i) v[i] = IN_ROW(step, i) ? SIGNED(LOADV(x, BODY(row) + AT(step, i))) : (floatv)(-INFINITY);

INLINE void write_part(SOFTMAX_OPERANDS, float top, float sum) {
    const int lane = get_local_id(0);
    const Row row = OWN_ROW();
    const float share = SHARE(sum);
    for (int step = STEPS - 1; step >= 0; step--) {  // backwards: what was read last is likeliest to be cached
        floatv v[HELD];
        LOAD_STEP(v, step)
        FOR_HELD(i) if (IN_ROW(step, i)) STOREV(y, BODY(row) + AT(step, i), ROW_RESULT(v[i] - top, share));
    }
    if (STRAY(row) >= 0) STORE(y, STRAY(row), ROW_RESULT(LOAD_STRAY(row) - top, share));
}

__kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void scan(SOFTMAX_ARGUMENTS, __global float2 *stats) {
    __local float tops[TEAM_FLOATS], sums[TEAM_FLOATS];
    const int lane = get_local_id(0);
    const Row row = OWN_ROW();
    const float stray = LOAD_STRAY(row);
    float own_top = fmax(stray, LOWEST), sum = RAGGED ? POWER(stray - own_top) : 0.0f;
    for (int step = 0; step < STEPS; step++) {
        floatv v[HELD];
        LOAD_STEP(v, step)
        include_in_sum(&own_top, &sum, v, HELD, scale);
    }
    float top = own_top;
    ROW_REDUCE(top, fmax, tops, lane)
    sum *= POWER(own_top - top);
    ROW_REDUCE(sum, ADD, sums, lane)
    if (PARTS == 1) {
        write_part(x, y, scale, top, sum);
    } else if (lane == 0) {
        stats[get_group_id(0)] = (float2)(top, sum);
    }
}

__kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void normalise(SOFTMAX_ARGUMENTS, __global const float2 *stats) {
    float2 whole;
    JOIN_PARTS(whole, stats + get_group_id(0) / PARTS * PARTS)
    write_part(x, y, scale, whole.x, whole.y);
}

// For another axis than the last. Neighbouring work-items take neighbouring columns, and keep a running maximum
// and sum. An axis of at most LANES * HELD stays in registers, so x is read once.
//   COLUMNS  vectors side by side in a group     LANES  work-items that share one
//   HELD     loads a work-item has in flight     VW     elements in one load, which divides INNER
#include "softmax.h"

#define STEPS CEIL_DIV(WIDTH, LANES * HELD)
#define FOR_HELD(i) UNROLL for (int i = 0; i < HELD; i++)
#define ROW(step, i) (((step) * HELD + (i)) * LANES + lane)
#define INSIDE(step, i) (WIDTH % (LANES * HELD) == 0 || ROW(step, i) < WIDTH)
#define LOAD_STEP(step) \
    FOR_HELD(i) v[i] = INSIDE(step, i) ? SIGNED(LOADV(x, start + ROW(step, i) * INNER)) : (floatv)(-INFINITY);

// Gives each of a column's work-items the combination of all their `value`s.
#define COLUMN_REDUCE(value, combine, shared)                                                          \
    if (LANES > 1) {                                                                                   \
        shared[lane][column] = value;                                                                  \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                  \
        value = shared[0][column];                                                                     \
        _Pragma("unroll 8") for (int i = 1; i < LANES; i++) value = combine(value, shared[i][column]); \
    }

__kernel __attribute__((reqd_work_group_size(LANES * COLUMNS, 1, 1)))
void columns(SOFTMAX_ARGUMENTS) {
    __local floatv tops[LANES][COLUMNS], sums[LANES][COLUMNS];
    const int column = get_local_id(0) % COLUMNS, lane = get_local_id(0) / COLUMNS;
    const int wanted = (get_group_id(0) * COLUMNS + column) * VW;
    const int own = min(wanted, ROWS - VW);  // those past the last column must still reach the barriers
    const int start = own / INNER * (WIDTH * INNER) + own % INNER;

    floatv v[HELD], own_top = LOWEST, sum = 0.0f;
    for (int step = 0; step < STEPS; step++) {
        LOAD_STEP(step)
        floatv top = own_top, added = 0.0f;
        FOR_HELD(i) top = fmax(v[i], top);
        FOR_HELD(i) added += exp(scale * (v[i] - top));
        sum = sum * exp(scale * (own_top - top)) + added;
        own_top = top;
    }
    floatv top = own_top;
    COLUMN_REDUCE(top, fmax, tops)
    sum *= exp(scale * (own_top - top));
    COLUMN_REDUCE(sum, ADD, sums)

    const floatv share = SHARE(sum);
    for (int step = STEPS - 1; step >= 0; step--) {
        if (step < STEPS - 1) LOAD_STEP(step)
        FOR_HELD(i) if (wanted < ROWS && INSIDE(step, i))
            STOREV(y, start + ROW(step, i) * INNER, RESULT(scale * (v[i] - top), share));
    }
}

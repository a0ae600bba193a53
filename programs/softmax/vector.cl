// For CPUs: a work-item, alone in its group, runs along a row with vectors of VW floats.
//   BATCH  whole rows for one work-item, or     PARTS  work-items for one row, when rows are few and long
#include "exponential.h"

#define AHEAD (WIDTH < 1024 ? 1024 : WIDTH)  // the next row arrives while this one is in the arithmetic units
#define BLOCK (256 * VW)  // summed by itself first, which keeps long sums accurate

// Runs `body` with each vector `v` of x[first..end), which starts at `at` and has `count` real elements.
#define FOR_VECTORS(first, end, body)                                                      \
    {                                                                                      \
        int at = first;                                                                    \
        _Pragma("unroll 4") for (; at + VW <= (end); at += VW) {                           \
            const int count = VW;                                                          \
            floatv v = SIGNED(LOADV_ANY(x, at));                                           \
            body                                                                           \
        }                                                                                  \
        if (WIDTH % VW && at < (end)) {                                                    \
            const int count = WIDTH % VW;                                                  \
            Lanes tail = {(floatv)(-INFINITY)};                                            \
            UNROLL for (int i = 0; i < count; i++) tail.lane[i] = SIGNED(LOAD(x, at + i)); \
            floatv v = tail.all;                                                           \
            body                                                                           \
        }                                                                                  \
    }

#define WRITE(value)                                                          \
    if (count == VW) {                                                        \
        STOREV_ANY(y, at, value);                                             \
    } else {                                                                  \
        const Lanes out = {value};                                            \
        UNROLL for (int i = 0; i < count; i++) STORE(y, at + i, out.lane[i]); \
    }

// The maximum and sum of x[first..end). With `keep`, the exponentials go to y.
INLINE float2 summarise(SOFTMAX_OPERANDS, int first, int end, bool keep) {
    float top, sum;
    floatv tops = LOWEST, sums = 0.0f;
    FOR_VECTORS(first, end, tops = LARGER(v, tops);)
    FOLD_LANES(top, LARGER, tops)
    for (int block = first; block < end; block += BLOCK) {
        const int stop = MIN(block + BLOCK, end);
        floatv here = 0.0f;
        FOR_VECTORS(block, stop, {
            v = scale * (v - top);
            exponential(&v);
            here += v;
            if (keep) {
                WRITE(v)
                PREFETCH(x + at + AHEAD);
                PREFETCH(y + at + AHEAD);
            }
        })
        sums += here;
    }
    FOLD_LANES(sum, ADD, sums)
    return (float2)(top, sum);
}

INLINE void write_range(SOFTMAX_OPERANDS, int first, int end, float2 whole) {
    const floatv share = SHARE(whole.y);
    FOR_VECTORS(first, end, v = scale * (v - whole.x); conclude(&v, &share); WRITE(v))
}

#ifdef BATCH
HOT void whole_rows(SOFTMAX_OPERANDS, int first) {
    for (int row = first; row < min(first + BATCH, ROWS); row++) {
        __global real *out = y + row * WIDTH;
        const float2 whole = summarise(x + row * WIDTH, out, scale, 0, WIDTH, !CK_FLOAT16 && !LOG);
        if (CK_FLOAT16 || LOG) {  // exponentials kept as halves would be rounded twice
            write_range(x + row * WIDTH, out, scale, 0, WIDTH, whole);
        } else {
            const float share = 1.0f / whole.y;
            for (int at = 0; at + VW <= WIDTH; at += VW) STOREV_ANY(out, at, (LOADV_ANY(out, at) * share));
            for (int at = WIDTH / VW * VW; at < WIDTH; at++) STORE(out, at, LOAD(out, at) * share);
        }
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void rows(SOFTMAX_ARGUMENTS) {
    whole_rows(x, y, scale, get_global_id(0) * BATCH);
}
#else
#define LENGTH (CEIL_DIV(WIDTH, PARTS * VW) * VW)
#define OWN_PART                                                                       \
    x + get_global_id(0) / PARTS * WIDTH, y + get_global_id(0) / PARTS * WIDTH, scale, \
        (int)get_global_id(0) % PARTS * LENGTH, min(((int)get_global_id(0) % PARTS + 1) * LENGTH, WIDTH)

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void scan(SOFTMAX_ARGUMENTS, __global float2 *stats) {
    stats[get_global_id(0)] = summarise(OWN_PART, false);
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void normalise(SOFTMAX_ARGUMENTS, __global const float2 *stats) {
    float2 whole;
    JOIN_PARTS(whole, stats + get_global_id(0) / PARTS * PARTS)
    write_range(OWN_PART, whole);
}
#endif

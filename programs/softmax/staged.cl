// For long rows on NVIDIA's GPUs. A group of LANES work-items copies one of a row's PARTS to local memory, which
// holds more than the registers do, above all of float16. So x is read once and y written once.
// Local memory is [HELD][LANES] vectors of 16 bytes, and each work-item reads only those that it copied itself.
#include "rows.h"
#if PARTS > 1
#include "parts.h"
#endif

#define HELD CEIL_DIV(LONGEST_BODY, PARTS * LANES * VW)
#define AT(i) (((part * HELD + (i)) * LANES + lane) * VW)
#define IN_ROW(i) (((PARTS - 1) * HELD + (i) + 1) * LANES * VW <= SHORTEST_BODY || AT(i) < LENGTH(row))
#define FOR_HELD(i) UNROLL for (int i = 0; i < HELD; i++) if (IN_ROW(i))

#if CK_FLOAT16
#define STAGED(i) SIGNED(widen8(stage[i][lane]))
#else
#define STAGED(i) SIGNED(as_float4(stage[i][lane]))
#endif

// While a group adds up its part, it has no loads under way. So on Hopper it asks the second-level cache for the part
// of a later group, which lies about AHEAD KiB further on for each compute unit. The last row's may end past x.
INLINE void prefetch_later_part(__global const real *x) {
#if AHEAD
    const int bytes = 16 * HELD * LANES, later = get_group_id(0) + UNITS * AHEAD * 1024 / bytes;
    if (later >= (ROWS - 1) * PARTS) return;
    x += (later / PARTS * WIDTH + later % PARTS * HELD * LANES * VW) & -BODY_ALIGNMENT;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(x), "r"(bytes));
#endif
}

__kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void staged(SOFTMAX_ARGUMENTS, __global volatile ulong *stats) {
    __local uint4 stage[HELD][LANES];
    __local float tops[TEAM_FLOATS], sums[TEAM_FLOATS];
    const int lane = get_local_id(0), part = get_group_id(0) % PARTS;
    const Row row = row_number(get_group_id(0) / PARTS, part * LANES + lane);
    FOR_HELD(i) {
        const uint to = (uint)(size_t)&stage[i][lane];
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(x + BODY(row) + AT(i)) : "memory");
    }
    const float stray = LOAD_STRAY(row);
    asm volatile("cp.async.wait_all;" ::: "memory");
    if (AHEAD && lane == 0) prefetch_later_part(x);

    float own_top = fmax(stray, LOWEST), sum = RAGGED ? POWER(stray - own_top) : 0.0f;
    UNROLL for (int first = 0; first < HELD; first += 2) {
        floatv v[2];
        UNROLL for (int i = first; i < first + 2; i++)
            v[i - first] = i < HELD && IN_ROW(i) ? STAGED(i) : (floatv)(-INFINITY);
        include_in_sum(&own_top, &sum, v, 2, scale);
    }
    float top = own_top;
    ROW_REDUCE(top, fmax, tops, lane)
    sum *= POWER(own_top - top);
    ROW_REDUCE(sum, ADD, sums, lane)
#if PARTS > 1
    __local float2 all[PARTS];
    const float2 whole = join_parts(stats, all, top, sum, scale);
    top = whole.x;
    sum = whole.y;
#endif

    const float share = SHARE(sum);
    asm volatile("" ::: "memory");  // reads local memory again, instead of keeping it all in registers
    FOR_HELD(i) STOREV(y, BODY(row) + AT(i), ROW_RESULT(STAGED(i) - top, share));
    if (STRAY(row) >= 0) STORE(y, STRAY(row), ROW_RESULT(stray - top, share));
#if PARTS > 1
    leave_parts(stats);
#endif
}

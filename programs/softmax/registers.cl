// A team of LANES work-items holds a whole row in registers, so x is read once and y written once.
//   TEAMS  rows in a group     VW  elements in one load, which divides WIDTH
// With PARTS, that many groups share a row and wait for each other's maximum and sum. OpenCL does not
// promise that neighbouring groups run at the same time; NVIDIA's GPUs start them in order, so they do.
#include "softmax.h"

#ifdef PARTS
#define SHARERS PARTS
typedef ulong Pair;
#define PENDING (-1.0f)  // no sum is negative

__kernel void clear(__global float2 *stats) {
    if (get_global_id(0) < ROWS * PARTS) stats[get_global_id(0)] = PENDING;
}
#else
#define SHARERS 1
typedef real Pair;  // unused
#endif

#define HELD CEIL_DIV(WIDTH, SHARERS * LANES * VW)
#define FOR_HELD(i) UNROLL for (int i = 0; i < HELD; i++)
#define AT(i) (((part * HELD + (i)) * LANES + lane) * VW)
#define IN_ROW(i) (((SHARERS - 1) * HELD + (i) + 1) * LANES * VW <= WIDTH || AT(i) < WIDTH)

__kernel __attribute__((reqd_work_group_size(LANES * TEAMS, 1, 1)))
void registers(SOFTMAX_ARGUMENTS, __global volatile Pair *stats) {
    __local float tops[TEAMS][TEAM_FLOATS], sums[TEAMS][TEAM_FLOATS];
    const int lane = get_local_id(0) % LANES, team = get_local_id(0) / LANES;
    const int row = get_group_id(0) / SHARERS * TEAMS + team, part = get_group_id(0) % SHARERS;
    x += min(row, ROWS - 1) * WIDTH;  // teams past the last row must still reach the barriers

    floatv v[HELD], tops_here = LOWEST, sums_here = 0.0f;
    FOR_HELD(i) v[i] = IN_ROW(i) ? SIGNED(LOADV(x, AT(i))) : (floatv)(-INFINITY);
    FOR_HELD(i) tops_here = fmax(v[i], tops_here);
    float top, sum;
    FOLD_LANES(top, fmax, tops_here)
    TEAM_REDUCE(top, fmax, tops[team], lane)

#if LOG
    FOR_HELD(i) sums_here += exp(scale * (v[i] - top));
#else
    FOR_HELD(i) sums_here += v[i] = exp(scale * (v[i] - top));
#endif
    FOLD_LANES(sum, ADD, sums_here)
    TEAM_REDUCE(sum, ADD, sums[team], lane)

#ifdef PARTS
    __local float2 all[PARTS];
    if (lane == 0) stats[get_group_id(0)] = as_ulong((float2)(top, sum));  // one store, so no fence is needed
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < PARTS) {
        float2 theirs;
        do theirs = as_float2(stats[row * PARTS + lane]);
        while (theirs.y == PENDING);
        all[lane] = theirs;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    float2 whole;
    JOIN_PARTS(whole, all)
    const float share = LOG ? log(whole.y) : exp(scale * (top - whole.x)) / whole.y;
    top = whole.x;
#else
    const float share = SHARE(sum);
#endif
    FOR_HELD(i) if (row < ROWS && IN_ROW(i))
        STOREV(y, row * WIDTH + AT(i), LOG ? RESULT(scale * (v[i] - top), share) : v[i] * share);
}

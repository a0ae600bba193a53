// A team of LANES work-items holds a whole row in registers, so x is read once and y written once.
//   TEAMS  rows in a group     VW  elements in one load (see rows.h)
// With PARTS, that many groups share a row (see parts.h).
#include "rows.h"

#ifdef PARTS
#include "parts.h"
#define SHARERS PARTS
typedef ulong Pair;
#else
#define SHARERS 1
typedef real Pair;  // unused
#endif

#define HELD CEIL_DIV(LONGEST_BODY, SHARERS * LANES * VW)
#define FOR_HELD(i) UNROLL for (int i = 0; i < HELD; i++)
#define AT(i) (((part * HELD + (i)) * LANES + lane) * VW)
#define IN_ROW(i) (((SHARERS - 1) * HELD + (i) + 1) * LANES * VW <= SHORTEST_BODY || AT(i) < LENGTH(own))

__kernel __attribute__((reqd_work_group_size(LANES * TEAMS, 1, 1)))
void registers(SOFTMAX_ARGUMENTS, __global volatile Pair *stats) {
    __local float tops[TEAMS][TEAM_FLOATS], sums[TEAMS][TEAM_FLOATS];
    const int lane = get_local_id(0) % LANES, team = get_local_id(0) / LANES;
    const int row = get_group_id(0) / SHARERS * TEAMS + team, part = get_group_id(0) % SHARERS;
    // Teams past the last row must still reach the barriers.
    const Row own = row_number(min(row, ROWS - 1), part * LANES + lane);

    floatv v[HELD], tops_here = LOWEST, sums_here = 0.0f;
    FOR_HELD(i) v[i] = IN_ROW(i) ? SIGNED(LOADV(x, BODY(own) + AT(i))) : (floatv)(-INFINITY);
    const float stray = LOAD_STRAY(own);
    FOR_HELD(i) tops_here = fmax(v[i], tops_here);
    float top, sum;
    FOLD_LANES(top, fmax, tops_here)
    if (RAGGED) top = fmax(stray, top);
    ROW_REDUCE(top, fmax, tops[team], lane)

#if LOG
    FOR_HELD(i) sums_here += POWER(v[i] - top);
#else
    FOR_HELD(i) sums_here += v[i] = POWER(v[i] - top);
#endif
    FOLD_LANES(sum, ADD, sums_here)
    const float stray_power = RAGGED ? POWER(stray - top) : 0.0f;
    if (RAGGED) sum += stray_power;
    ROW_REDUCE(sum, ADD, sums[team], lane)

#ifdef PARTS
    __local float2 all[PARTS];
    const float2 whole = join_parts(stats, all, top, sum, scale);
    const float share = LOG ? log(whole.y) : exp(scale * (top - whole.x)) / whole.y;
    top = whole.x;
#else
    const float share = SHARE(sum);
#endif
    FOR_HELD(i) if (row < ROWS && IN_ROW(i))
        STOREV(y, BODY(own) + AT(i), LOG ? RESULT(scale * (v[i] - top), share) : v[i] * share);
    if (row < ROWS && STRAY(own) >= 0)
        STORE(y, STRAY(own), LOG ? RESULT(scale * (stray - top), share) : stray_power * share);
#ifdef PARTS
    leave_parts(stats);
#endif
}

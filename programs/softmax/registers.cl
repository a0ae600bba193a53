// A team of LANES work-items holds a whole row in registers, so x is read once and y written once.
//   TEAMS  rows in a group     VW  elements in one load, which divides WIDTH
#include "team.h"

#define HELD CEIL_DIV(WIDTH, LANES * VW)
#define FOR_HELD(i) UNROLL for (int i = 0; i < HELD; i++)
#define AT(i) (((i) * LANES + lane) * VW)
#define IN_ROW(i) (((i) + 1) * LANES * VW <= WIDTH || AT(i) < WIDTH)

__kernel __attribute__((reqd_work_group_size(LANES * TEAMS, 1, 1)))
void registers(SOFTMAX_ARGUMENTS) {
    __local float tops[TEAMS][TEAM_FLOATS], sums[TEAMS][TEAM_FLOATS];
    const int lane = get_local_id(0) % LANES, team = get_local_id(0) / LANES, row = get_group_id(0) * TEAMS + team;
    x += min(row, ROWS - 1) * WIDTH;  // teams past the last row must still reach the barriers

    floatv v[HELD], tops_here = LOWEST, sums_here = 0.0f;
    FOR_HELD(i) v[i] = IN_ROW(i) ? SIGNED(LOADV(x, AT(i))) : (floatv)(-INFINITY);
    FOR_HELD(i) tops_here = fmax(v[i], tops_here);
    float top, sum;
    FOLD_LANES(top, fmax, tops_here)
    TEAM_REDUCE(top, fmax, tops[team], lane)

    FOR_HELD(i) sums_here += v[i] = exp(scale * (v[i] - top));
    FOLD_LANES(sum, ADD, sums_here)
    TEAM_REDUCE(sum, ADD, sums[team], lane)

    const float share = 1.0f / sum;
    FOR_HELD(i) if (row < ROWS && IN_ROW(i)) STOREV(y, row * WIDTH + AT(i), v[i] * share);
}

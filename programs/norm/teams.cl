// For GPUs: a group has TEAMS teams of LANES work-items, and each team takes one row, in vectors of VW elements.
//   HOLD  1 keeps the row in registers. With 0, each pass reads it again, mostly from the cache
#include "norm.h"
#include "gpu/shuffle.h"

// Runs `body` with each of this work-item's vectors `v`, which starts at `at`.
#if HOLD
#define TURNS CEIL_DIV(WIDTH / VW, LANES)
#define FOR_OWN_VECTORS(fetch, body)                     \
    UNROLL for (int turn = 0; turn < TURNS; turn++) {    \
        const int at = (turn * LANES + lane) * VW;       \
        if (WIDTH % (LANES * VW) == 0 || at < WIDTH) {   \
            const floatv v = fetch;                      \
            body                                         \
        }                                                \
    }
#define AGAIN held[turn]
#else
// Mesa's compiler unrolls a loop whose length it knows, and then spills.
#define FOR_OWN_VECTORS(fetch, body)                                      \
    UNROLL_BY(2) for (int at = lane * VW; at < WIDTH; at += LANES * VW) { \
        const floatv v = fetch;                                           \
        body                                                              \
    }
#define AGAIN LOADV(x, at)
#endif

__kernel __attribute__((reqd_work_group_size(LANES * TEAMS, 1, 1)))
void teams(NORM_PARAMETERS(restrict)) {
    __local float shared[3][TEAMS][TEAM_FLOATS];
    const int lane = get_local_id(0) % LANES, team = get_local_id(0) / LANES;
    const int row = get_group_id(0) * TEAMS + team;
    x += min(row, ROWS - 1) * WIDTH;  // a team past the end must still reach the barriers
#if HOLD
    floatv held[TURNS];
    FOR_OWN_VECTORS(LOADV(x, at), held[turn] = v;)
#endif

    float centre = 0.0f, distances = 0.0f, squares;
    floatv sums = 0.0f, square_sums = 0.0f;
#if LAYER
    FOR_OWN_VECTORS(AGAIN, sums += v;)
    FOLD_LANES(centre, ADD, sums)
    ROW_REDUCE(centre, ADD, shared[0][team], lane)
    centre /= WIDTH;
    sums = 0.0f;
#endif
    FOR_OWN_VECTORS(AGAIN - centre, sums += v; square_sums += v * v;)
    FOLD_LANES(squares, ADD, square_sums)
    ROW_REDUCE(squares, ADD, shared[1][team], lane)
#if LAYER
    FOLD_LANES(distances, ADD, sums)
    ROW_REDUCE(distances, ADD, shared[2][team], lane)
#endif

    CONCLUDE(distances, squares)
    if (row >= ROWS) return;
    FOR_OWN_VECTORS(AGAIN - centre, STOREV(y + row * WIDTH, at, NORMALISED(v, at, LOADV));)
}

// For GPUs: a group has TEAMS teams of LANES work-items, and each team takes one row, in vectors of VW elements.
//   HOLD  1 keeps the row in registers. With 0, each pass reads it again, mostly from the cache
#include "norm.h"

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

#if PTX || VOLTA_PTX
// On NVIDIA, the lanes of a warp add by shuffles, and only the warps' sums pass through local memory.
INLINE float team_sum(float value, __local float *shared, int lane) {
    UNROLL for (int other = 1; other < MIN(LANES, 32); other *= 2) {
        float theirs;
        asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(theirs) : "f"(value), "r"(other));
        value += theirs;
    }
    if (LANES <= 32) return value;
    if (lane % 32 == 0) shared[lane / 32] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = shared[0];
    UNROLL for (int warp = 1; warp < LANES / 32; warp++) value += shared[warp];
    return value;
}
#define TEAM_SUM(value, shared) value = team_sum(value, shared, lane);
#else
#define TEAM_SUM(value, shared) TEAM_REDUCE(value, ADD, shared, lane)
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
    TEAM_SUM(centre, shared[0][team])
    centre /= WIDTH;
    sums = 0.0f;
#endif
    FOR_OWN_VECTORS(AGAIN - centre, sums += v; square_sums += v * v;)
    FOLD_LANES(squares, ADD, square_sums)
    TEAM_SUM(squares, shared[1][team])
#if LAYER
    FOLD_LANES(distances, ADD, sums)
    TEAM_SUM(distances, shared[2][team])
#endif

    CONCLUDE(distances, squares)
    if (row >= ROWS) return;
    FOR_OWN_VECTORS(AGAIN - centre, STOREV(y + row * WIDTH, at, NORMALISED(v, at, LOADV));)
}

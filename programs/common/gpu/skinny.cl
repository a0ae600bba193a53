// The matrix core for a few rows of a (see dense.h). The time goes into reading b, so that is done
// once, along its contiguous axis, and each element is used for TM rows: all M, unless the product is tiny.
//   LANES  work-items that share a column's K     COLUMNS  columns (vectors of them, unless TRANS_B) in a group
//   VW     elements of b in one load             SPLIT    groups that share those columns' K
// A work-item has IN_FLIGHT loads under way.
#include "layout.h"
#include "products/matrix.h"

#define WIDE (TRANS_B ? 1 : VW)  // columns in one work-item
#define DEEP (TRANS_B ? VW : 1)  // steps of k in one load
#define STEPS CEIL_DIV(K, SPLIT * LANES * DEEP)
#define GROUPS_DOWN CEIL_DIV(M, TM)
#define GROUPS_ACROSS CEIL_DIV(N, COLUMNS * WIDE)

// A lane of a vector by its number, and a list of as many elements of a as it has lanes, from `at` on along k.
#define LANE(v, i) PASTE(LANE_, VW)(v, i)
#define LANE_1(v, i) (v)
#define LANE_4(v, i) ((i) % 4 == 0 ? (v).x : (i) % 4 == 1 ? (v).y : (i) % 4 == 2 ? (v).z : (v).w)
#define LANE_8(v, i) ((i) % 8 < 4 ? LANE_4((v).lo, i) : LANE_4((v).hi, i))
#define LANE_16(v, i) ((i) < 8 ? LANE_8((v).lo, i) : LANE_8((v).hi, i))
#define GATHER_1(at) LOAD(a, at)
#define GATHER_4(at) GATHER_1(at), GATHER_1(at + A_K_STRIDE), GATHER_1(at + 2 * A_K_STRIDE), GATHER_1(at + 3 * A_K_STRIDE)
#define GATHER_8(at) GATHER_4(at), GATHER_4(at + 4 * A_K_STRIDE)
#define GATHER_16(at) GATHER_8(at), GATHER_8(at + 8 * A_K_STRIDE)
#if !TRANS_B
#define LOAD_LEFT(at) (floatv)(LOAD(a, at))
#elif TRANS_A
#define LOAD_LEFT(at) (floatv)(PASTE(GATHER_, VW)(at))
#else
#define LOAD_LEFT(at) LOADV(a, at)
#endif

__kernel __attribute__((reqd_work_group_size(LANES * COLUMNS, 1, 1)))
void skinny(__global const real *restrict a, MATRIX_ARGUMENTS, __global float *parts) {
    __local float shared[LANES][TM * COLUMNS * WIDE + 1];
    const int id = get_local_id(0), layer = get_group_id(0) / (GROUPS_ACROSS * GROUPS_DOWN), g = layer / SPLIT;
    const int m0 = get_group_id(0) / GROUPS_ACROSS % GROUPS_DOWN * TM;
    const int lane = TRANS_B ? id % LANES : id / COLUMNS, column = (TRANS_B ? id / LANES : id % COLUMNS) * WIDE;
    const int n0 = get_group_id(0) % GROUPS_ACROSS * COLUMNS * WIDE, n = min(n0 + column, N - WIDE);

    floatv sum[TM];
    UNROLL for (int m = 0; m < TM; m++) sum[m] = 0.0f;
    // Counting k and not the steps keeps Mesa's compiler from unrolling them all, which spills.
    const int first_k = (layer % SPLIT * STEPS * LANES + lane) * DEEP;
    UNROLL_BY(IN_FLIGHT) for (int wanted = first_k; wanted < first_k + STEPS * LANES * DEEP; wanted += LANES * DEEP) {
        const bool inside = K % (SPLIT * LANES * DEEP) == 0 || wanted < K;
        const int k = inside ? wanted : 0;  // no branch, so that the unrolled loads all go out together
        const floatv right = LOADV(b, B_AT(g, k, n));
        UNROLL for (int m = 0; m < TM; m++) {
            const floatv left = LOAD_LEFT(A_AT(g, M % TM ? min(m0 + m, M - 1) : m0 + m, k));
            sum[m] = inside ? sum[m] + left * right : sum[m];
        }
    }

    UNROLL for (int m = 0; m < TM; m++) {
        const floatv sums = sum[m];
        float first = LANE(sums, 0);
        UNROLL for (int i = 1; i < DEEP; i++) first += LANE(sums, i);
        UNROLL for (int i = 0; i < WIDE; i++) shared[lane][m * COLUMNS * WIDE + column + i] = i ? LANE(sums, i) : first;
    }
    if (LANES * COLUMNS > 1) barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = id; at < TM * COLUMNS * WIDE; at += LANES * COLUMNS) {
        float total = 0.0f;
        _Pragma("unroll 16") for (int i = 0; i < LANES; i++) total += shared[i][at];
        const int row = m0 + at / (COLUMNS * WIDE), own = n0 + at % (COLUMNS * WIDE);
        if (own >= N || (M % TM && row >= M)) continue;
        if (SPLIT > 1) {
            parts[4 * QUAD_AT(layer % SPLIT, g, row, own) + own % 4] = total;
        } else {
            FINISH(finish, g, row, own, &total);
        }
    }
}

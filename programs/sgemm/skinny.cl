// For a few rows of a, as in a classifier at a small batch. The time goes into reading b, so that is done
// once, along its contiguous axis, and each element is used for all M rows.
//   LANES  work-items that share a column's K     COLUMNS  columns (vectors of them, unless TRANS_B) in a group
//   VW     elements of b in one load
#include "layout.h"
#include "matrix.h"

#define WIDE (TRANS_B ? 1 : VW)  // columns in one work-item
#define DEEP (TRANS_B ? VW : 1)  // steps of k in one load
#define GROUPS_ACROSS CEIL_DIV(N, COLUMNS * WIDE)

__kernel __attribute__((reqd_work_group_size(LANES * COLUMNS, 1, 1)))
void skinny(__global const real *restrict a, MATRIX_ARGUMENTS) {
    __local float parts[LANES][M * COLUMNS * WIDE + 1];
    const int id = get_local_id(0), g = get_group_id(0) / GROUPS_ACROSS;
    const int lane = TRANS_B ? id % LANES : id / COLUMNS, column = (TRANS_B ? id / LANES : id % COLUMNS) * WIDE;
    const int n0 = get_group_id(0) % GROUPS_ACROSS * COLUMNS * WIDE, n = min(n0 + column, N - WIDE);

    Lanes sum[M];
    UNROLL for (int m = 0; m < M; m++) sum[m].all = 0.0f;
    _Pragma("unroll 8") for (int step = 0; step < CEIL_DIV(K, LANES * DEEP); step++) {
        const int k = (step * LANES + lane) * DEEP;
        if (K % (LANES * DEEP) && k >= K) break;
        const floatv right = LOADV(b, B_AT(g, k, n));
        UNROLL for (int m = 0; m < M; m++) {
            Lanes left;
            if (TRANS_B && !TRANS_A) {
                left.all = LOADV(a, A_AT(g, m, k));
            } else {
                UNROLL for (int i = 0; i < VW; i++) left.lane[i] = LOAD(a, A_AT(g, m, k + i % DEEP));
            }
            sum[m].all += left.all * right;
        }
    }

    UNROLL for (int m = 0; m < M; m++) {
        UNROLL for (int i = 1; i < DEEP; i++) sum[m].lane[0] += sum[m].lane[i];
        UNROLL for (int i = 0; i < WIDE; i++) parts[lane][m * COLUMNS * WIDE + column + i] = sum[m].lane[i];
    }
    if (LANES * COLUMNS > 1) barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = id; at < M * COLUMNS * WIDE; at += LANES * COLUMNS) {
        float total = 0.0f;
        for (int i = 0; i < LANES; i++) total += parts[i][at];
        if (n0 + at % (COLUMNS * WIDE) < N) FINISH(finish, g, at / (COLUMNS * WIDE), n0 + at % (COLUMNS * WIDE), &total);
    }
}

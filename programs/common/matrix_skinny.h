// The matrix core for a few rows of a (see dense.h). The time goes into reading b, so that is done
// once, along its contiguous axis, and each element is used for all M rows.
//   LANES  work-items that share a column's K     COLUMNS  columns (vectors of them, unless TRANS_B) in a group
//   VW     elements of b in one load             SPLIT    groups that share those columns' K
#pragma once
#include "matrix.h"

#define WIDE (TRANS_B ? 1 : VW)  // columns in one work-item
#define DEEP (TRANS_B ? VW : 1)  // steps of k in one load
#define STEPS CEIL_DIV(K, SPLIT * LANES * DEEP)
#define GROUPS_ACROSS CEIL_DIV(N, COLUMNS * WIDE)

__kernel __attribute__((reqd_work_group_size(LANES * COLUMNS, 1, 1)))
void skinny(__global const real *restrict a, MATRIX_ARGUMENTS, __global float *parts) {
    __local float shared[LANES][M * COLUMNS * WIDE + 1];
    const int id = get_local_id(0), layer = get_group_id(0) / GROUPS_ACROSS, g = layer / SPLIT;
    const int lane = TRANS_B ? id % LANES : id / COLUMNS, column = (TRANS_B ? id / LANES : id % COLUMNS) * WIDE;
    const int n0 = get_group_id(0) % GROUPS_ACROSS * COLUMNS * WIDE, n = min(n0 + column, N - WIDE);

    Lanes sum[M];
    UNROLL for (int m = 0; m < M; m++) sum[m].all = 0.0f;
    _Pragma("unroll 8") for (int step = 0; step < STEPS; step++) {
        const int wanted = ((layer % SPLIT * STEPS + step) * LANES + lane) * DEEP;
        const bool inside = K % (SPLIT * LANES * DEEP) == 0 || wanted < K;
        const int k = inside ? wanted : 0;  // no branch, so that the unrolled loads all go out together
        const floatv right = LOADV(b, B_AT(g, k, n));
        UNROLL for (int m = 0; m < M; m++) {
            Lanes left;
            if (TRANS_B && !TRANS_A) {
                left.all = LOADV(a, A_AT(g, m, k));
            } else {
                UNROLL for (int i = 0; i < VW; i++) left.lane[i] = LOAD(a, A_AT(g, m, k + i % DEEP));
            }
            sum[m].all = inside ? sum[m].all + left.all * right : sum[m].all;
        }
    }

    UNROLL for (int m = 0; m < M; m++) {
        UNROLL for (int i = 1; i < DEEP; i++) sum[m].lane[0] += sum[m].lane[i];
        UNROLL for (int i = 0; i < WIDE; i++) shared[lane][m * COLUMNS * WIDE + column + i] = sum[m].lane[i];
    }
    if (LANES * COLUMNS > 1) barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = id; at < M * COLUMNS * WIDE; at += LANES * COLUMNS) {
        float total = 0.0f;
        _Pragma("unroll 16") for (int i = 0; i < LANES; i++) total += shared[i][at];
        const int row = at / (COLUMNS * WIDE), own = n0 + at % (COLUMNS * WIDE);
        if (own >= N) continue;
        if (SPLIT > 1) {
            parts[4 * QUAD_AT(layer % SPLIT, g, row, own) + own % 4] = total;
        } else {
            FINISH(finish, g, row, own, &total);
        }
    }
}

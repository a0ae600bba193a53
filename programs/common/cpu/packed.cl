// The matrix core for CPUs (see matrix.h). A work-item, alone in its group, takes MC rows by NR columns.
// It packs KC x NR of B into a panel that stays in cache, and runs an MR x NR block of registers down it.
// With B_PANELS, a constant B has been packed ahead, as [g][n / NR][k][n % NR].
//   VW  floats in a vector          MR  rows of the register block      NV  its vectors in a row
//   KC  most depth of a panel       MC  rows for one work-item, a multiple of MR
#include "layout.h"
#include "products/matrix.h"

#define NR (NV * VW)
#define SLICES CEIL_DIV(K, KC)
#define DEPTH CEIL_DIV(K, SLICES)
#define ROWS_AHEAD 12
#define LINE 16  // floats in a cache line
#if B_N_STEP == 2  // every other lane of two vectors is still far cheaper than a gather
#define STEP 2
#else
#define STEP 1
#endif
#define COLUMN_BLOCKS CEIL_DIV(N, NR)
#define ROW_BLOCKS CEIL_DIV(M, MC)
#define LAST_NV CEIL_DIV(N - (COLUMN_BLOCKS - 1) * NR, VW)

typedef union {
    intv all;
    int lane[VW];
} IntLanes;

#if B_PANELS
// A work-item packs one block of columns. Those past N are zeros.
__kernel void pack_b(__global const real *restrict b, __global float *restrict panels) {
    const int id = get_global_id(0), g = id / COLUMN_BLOCKS, n0 = id % COLUMN_BLOCKS * NR;
    for (int k = 0; k < K; k++)
        for (int i = 0; i < NR; i++)
            panels[((size_t)id * K + k) * NR + i] = n0 + i < N ? LOAD(b, B_AT(g, k, n0 + i)) : 0.0f;
}

// Each block of rows prefetches its share of the next panel, which then does not have to wait for memory.
// A single block is faster with the hardware's own prefetching.
#define RIGHT(k, v) columns[(k) * NV + (v)]
#define PREFETCH_RIGHT UNROLL for (int i = 0; i < (MC > MR) * CEIL_DIV(NR, MC / MR); i++, ahead += LINE) PREFETCH(ahead)
#else
#define RIGHT(k, v) panel[(k) * NV + (v)]
#define PREFETCH_RIGHT
#endif

// Packs `count` rows of B from row k on, all within one of its runs.
INLINE void pack_run(__global const real *b, __local floatv *panel, int g, int k, int count, int n0) {
    IntLanes at[NV], inside[NV];
    int first[NV];  // where the whole vector can be loaded from; negative if it must be gathered
    UNROLL for (int v = 0; v < NV; v++) {
        IntLanes column;
        UNROLL for (int i = 0; i < VW; i++) column.lane[i] = n0 + v * VW + i;
        const intv n = column.all < N ? column.all : 0;
        inside[v].all = (column.all < N) & (B_INSIDE(k, n));
        IntLanes wanted, is_apart;
        wanted.all = B_AT(g, k, n);
        at[v].all = inside[v].all ? wanted.all : 0;
        const int low = wanted.lane[0];
        is_apart.all = inside[v].all & (wanted.all != low + (column.all - column.lane[0]) * STEP);
        int any_apart = 0;
        UNROLL for (int i = 0; i < VW; i++) any_apart |= is_apart.lane[i];
        first[v] = !any_apart && low + (count - 1) * B_K_STRIDE + STEP * VW <= B_SIZE ? low : -1;
    }
    if (B_K_STRIDE == 1 && N > 1) {  // B is transposed: read along k, a cache line at a time
        for (int j0 = 0; j0 < count; j0 += 16)
            for (int i = 0; i < NR; i++)
                for (int j = j0; j < min(j0 + 16, count); j++)
                    ((__local float *)panel)[j * NR + i] =
                        inside[i / VW].lane[i % VW] ? LOAD(b, at[i / VW].lane[i % VW] + j) : 0.0f;
        return;
    }
    for (int j = 0; j < count; j++) {
        UNROLL for (int v = 0; v < NV; v++) {
            Lanes x;
            if (first[v] >= 0) {
                x.all = LOADV_ANY(b, first[v] + j * B_K_STRIDE);
                if (STEP == 2) {
                    const floatv second = LOADV_ANY(b, first[v] + j * B_K_STRIDE + VW);
                    x.all = (floatv)(x.all.even, second.even);
                }
                UNROLL for (int i = 1; i <= STEP; i++)
                    PREFETCH(b + first[v] + (size_t)(j + ROWS_AHEAD) * B_K_STRIDE + i * VW - 1);
            } else {
                UNROLL for (int i = 0; i < VW; i++) x.lane[i] = LOAD(b + j * B_K_STRIDE, at[v].lane[i]);
            }
            panel[j * NV + v] = inside[v].all ? x.all : 0.0f;
        }
    }
}

// Adds `depth` steps to an MR x `nv` block of sums, and prefetches the next block's rows of A.
#define MULTIPLY(nv)                                                                 \
    for (int line = 0; line < depth; line += LINE) {                                 \
        UNROLL for (int i = 0; i < MR; i++) PREFETCH(NEXT_LEFT(i, line));            \
        PREFETCH_RIGHT;                                                              \
        const int end = K % (SLICES * LINE) ? MIN(line + LINE, depth) : line + LINE; \
        _Pragma("unroll 4") for (int k = line; k < end; k++) {                       \
            floatv right[nv];                                                        \
            UNROLL for (int v = 0; v < nv; v++) right[v] = RIGHT(k, v);              \
            UNROLL for (int i = 0; i < MR; i++) {                                    \
                const float left = LEFT(i, k);                                       \
                UNROLL for (int v = 0; v < nv; v++) sum[i][v] += left * right[v];    \
            }                                                                        \
        }                                                                            \
    }

__attribute__((noinline)) static void finish_lanes(MATRIX_OPERANDS, int g, int m, int n, const Lanes *sum) {
    for (int i = 0; i < VW && n + i < N; i++) FINISH(finish, g, m, n + i, &sum->lane[i]);
}

HOT void block(__global const a_element *a, MATRIX_OPERANDS, __local floatv *panel,
               __local floatv *carried, int id) {
    const int g = id / (COLUMN_BLOCKS * ROW_BLOCKS);
    const int n0 = id % COLUMN_BLOCKS * NR, m0 = id / COLUMN_BLOCKS % ROW_BLOCKS * MC;

    for (int k0 = 0; k0 < K; k0 += DEPTH) {
        const int depth = SLICES > 1 ? min(DEPTH, K - k0) : K;
#if B_PANELS
        __global const floatv *columns = (__global const floatv *)b + ((size_t)(g * COLUMN_BLOCKS + n0 / NR) * K + k0) * NV;
        __global const float *ahead = (__global const float *)(columns + depth * NV);
#else
        for (int k = k0, count; k < k0 + depth; k += count) {
            count = min(B_K_RUN - k % B_K_RUN, k0 + depth - k);
            pack_run(b, panel + (k - k0) * NV, g, k, count, n0);
        }
#endif
        for (int m = m0; m < min(m0 + MC, M); m += MR) {
#if PANEL
            __global const float *rows = a + PANEL_AT(g, m, k0);
#define LEFT(i, k) rows[(k) * MR + (i)]
#define NEXT_LEFT(i, k) (rows + (K + (k)) * MR + (i) * LINE)
#else
            __global const real *rows[MR];
            UNROLL for (int i = 0; i < MR; i++) rows[i] = a + A_AT(g, min(m + i, M - 1), k0);
#define LEFT(i, k) LOAD(rows[i], (k) * A_K_STRIDE)
#define NEXT_LEFT(i, k) (rows[i] + A_AT(0, MR, k))
#endif
            floatv sum[MR][NV];
            UNROLL for (int i = 0; i < MR; i++)
                UNROLL for (int v = 0; v < NV; v++) sum[i][v] = k0 ? carried[(m - m0 + i) * NV + v] : (floatv)0.0f;

            if (k0 + depth == K)
                UNROLL for (int i = 0; i < MR; i++)
                    UNROLL for (int v = 0; v < NV; v++) {
                        PREFETCH(c + C_AT(g, m + i, n0) + v * VW);
                        if (EPILOGUE) PREFETCH_OPERANDS(c, C_AT(g, m + i, n0) + v * VW);
                    }
            if (LAST_NV == NV || n0 + NR <= N) {
                MULTIPLY(NV)
            } else {
                MULTIPLY(LAST_NV)
            }

            UNROLL for (int i = 0; i < MR; i++) {
                UNROLL for (int v = 0; v < NV; v++) {
                    const int n = n0 + v * VW;
                    if (k0 + depth < K) {
                        carried[(m - m0 + i) * NV + v] = sum[i][v];
                    } else if ((M % MR == 0 || m + i < M) && (N % NR == 0 || n < N)) {
                        if (C_N_RUN % VW == 0 || n % C_N_RUN + VW <= C_N_RUN) {
                            FINISH(finishv, g, m + i, n, &sum[i][v]);
                        } else {
                            const Lanes split = {sum[i][v]};
                            FINISH(finish_lanes, g, m + i, n, &split);
                        }
                    }
                }
            }
        }
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void matrix(__global const a_element *restrict a, MATRIX_ARGUMENTS) {
    __local floatv panel[B_PANELS ? 1 : DEPTH * NV];
    __local floatv carried[SLICES > 1 ? MC * NV : 1];  // the sums between slices of K
    block(a, MATRIX_NAMES, panel, carried, get_global_id(0));
}

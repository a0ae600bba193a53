// The matrix core for float16 on NVIDIA's matrix units, with float sums (see mma.h).
// Both operands must come in aligned runs of 8. Local memory keeps each one's own layout, and ldmatrix
// transposes as needed. The next 16 steps of k are read into registers while these are multiplied.
#include "layout.h"

// The XORs spread the eight 16-byte rows of an 8 x 8 block over all banks.
#define PLACE(X, x, k)                                                        \
    (X##_ALONG_K ? (x) * BK + ((k) ^ (BK == 32 ? (x) >> 1 & 3 : (x) & 7) * 8) \
                 : (k) * X##_EXTENT + ((x) ^ ((k) & 7) * 8))
#define A_PLACE(x, k) PLACE(A, x, k)
#define B_PLACE(x, k) PLACE(B, x, k)
#include "mma.h"

// 16 x 16 elements are read as four 8 x 8 blocks; each lane names one row of the block at (x, k).
#define OWN_ROW(X, x, k) 2 * X##_PLACE((x) + (X##_ALONG_K ? lane % 8 : 0), (k) + (X##_ALONG_K ? 0 : lane % 8))

// Reads the 16 x 16 that lie x and k further on. Along the contiguous axis, moving on is an XOR.
#define READ_16(X, to, stage, x, k)                                                              \
    {                                                                                            \
        const uint row = X##_ALONG_K ? (X##_row ^ 2 * (k)) + 2 * BK * (x)                        \
                                     : (X##_row ^ 2 * (x)) + 2 * X##_EXTENT * (k);               \
        const uint address = LOCAL_ADDRESS(steps) + 2 * ((stage) * STEP_SIZE + X##_START) + row; \
        if (X##_ALONG_K) LDMATRIX("", to, address);                                              \
        else LDMATRIX(".trans", to, address);                                                    \
    }

#define READ(slot, stage, k0)                                                             \
    UNROLL for (int i = 0; i < WM / 16; i++) READ_16(A, rows[slot][i], stage, 16 * i, k0) \
    UNROLL for (int j = 0; j < WN / 16; j++) READ_16(B, columns[slot][j], stage, 16 * j, k0)

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void matrix(__global const a_element *restrict a, MATRIX_ARGUMENTS, __global float4 *parts) {
    __local ushort steps[STAGES * STEP_SIZE] __attribute__((aligned(128)));
    const Tile tile = own_tile();
    const uint id = get_local_id(0) % THREADS;
    const int lane = id % 32, top = id / 32 % WARPS_M * WM, left = id / 32 / WARPS_M * WN;
    const uint A_row = OWN_ROW(A, top + (lane & 8), lane / 16 * 8), B_row = OWN_ROW(B, left + lane / 16 * 8, lane & 8);

    uint rows[2][WM / 16][4], columns[2][WN / 16][4];
    float sum[WM / 16][WN / 8][4];
    UNROLL for (int i = 0; i < WM * WN / 32; i++) sum[i / (WN / 2)][i / 4 % (WN / 8)][i % 4] = 0.0f;

    UNROLL for (int step = 0; step < STAGES - 1; step++) { COPY_STEP(step, step) }
    AWAIT_STEP()
    READ(0, 0, 0)
    int reading = 0, writing = STAGES - 1;
    _Pragma("unroll 1") for (int step = 0; step < STEPS; step++) {
        UNROLL for (int k = 0; k < BK / 16; k++) {
            if (k == BK / 16 - 1) {
                AWAIT_STEP()
                writing = reading;
                reading = NEXT_STAGE(reading);
            }
            READ(~k & 1, reading, (k + 1) * 16 % BK)
            if (k == 0) { COPY_STEP(writing, step + STAGES - 1) }
            UNROLL for (int i = 0; i < WM / 16; i++)
                UNROLL for (int j = 0; j < WN / 8; j++)
                    MMA("m16n8k16.row.col.f32.f16.f16.f32", sum[i][j],
                        rows[k & 1][i], columns[k & 1][j / 2] + j % 2 * 2);
        }
    }

    UNROLL for (int i = 0; i < WM / 16; i++)
        UNROLL for (int j = 0; j < WN / 8; j += 2)
            deliver_16x16(MATRIX_NAMES, parts, tile, top + 16 * i, left + 8 * j, sum[i][j], sum[i][j + 1]);
}

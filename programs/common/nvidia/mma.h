// What the cores for floats on NVIDIA's matrix units share (see ampere.h).
// A warp takes WM x WN of the tile. Copies to local memory are asynchronous, STAGES - 1 steps ahead.
// The including core defines X_PLACE(x, k): an element's offset within a step of operand X in local memory.
#pragma once

#define WARPS_M (BM / WM)
#define THREADS (WARPS_M * (BN / WN) * 32)
#define LONG_RUN (CK_FLOAT16 ? 8 : 4)
#define SUM_CONSTRAINT "+f"
#include "ampere.h"
#include "gpu/shuffle.h"
#include "gpu/tiles.h"

#define STEP_SIZE ((BM + BN) * BK)
#define A_START 0
#define B_START (BM * BK)

#define COPY_OPERAND(X, tensor, stage, k0)                                                                         \
    FOR_RUNS(X, i) {                                                                                               \
        __global const real *from = tensor;                                                                        \
        const bool present = locate_##X(&from, tile, RUN_X(X, i), k0, RUN_K(X, i));                                \
        const uint place = X##_START + X##_PLACE(RUN_X(X, i), RUN_K(X, i));                                        \
        copy_run(LOCAL_ADDRESS(steps) + ((stage) * STEP_SIZE + place) * sizeof(real), from, present, X##_RUN > 1); \
    }

// Starts the copies of one step, as one group of copies. Past the last step the group is empty.
#define COPY_STEP(stage, step)                  \
    if ((step) < TILE_STEPS) {                  \
        COPY_OPERAND(A, a, stage, STEP_K(step)) \
        COPY_OPERAND(B, b, stage, STEP_K(step)) \
    }                                           \
    END_STEP()

// Delivers two adjacent 16 x 8 blocks of sums, at (top, left) of the tile. A lane has two columns of each, in
// rows r and r + 8. It trades with its neighbour for four columns of one block, so that stores fill sectors.
INLINE void deliver_16x16(MATRIX_OPERANDS, __global float4 *parts, Tile tile, int top, int left,
                          const float *first, const float *second) {
    const int lane = get_local_id(0) % 32;
    const bool odd = lane & 1;
    UNROLL for (int r = 0; r < 4; r += 2) {
        const float4 own = {first[r], first[r + 1], second[r], second[r + 1]};
        const float2 given = odd ? own.lo : own.hi, got = {from_other_lane(given.x, 1), from_other_lane(given.y, 1)};
        const float4 four = odd ? (float4)(got, own.hi) : (float4)(own.lo, got);
        const int m = TILE_M(tile) + top + lane / 4 + 4 * r, n = TILE_N(tile) + left + 8 * odd + (lane & 2) * 2;
        deliver(MATRIX_NAMES, parts, tile, m, n, four);
    }
}

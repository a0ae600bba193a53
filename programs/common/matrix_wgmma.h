// The matrix core for float16 on Hopper (see matrix_nvidia.h). Four warps together multiply 64 x BK by
// BK x 256 straight from local memory, asynchronously, with float sums. BK is 64, BN 256, WM 16 and WN 256.
// The driver compiles source for sm_90, which lacks these instructions, so they are written as comments
// that start with the target's name; cksweep uncomments them in the driver's PTX and loads that instead.
#pragma once

// Rows of 64 elements along the contiguous axis, in the instruction's "128-byte swizzle".
#define PLACE(X, x, k)                              \
    (X##_ALONG_K ? (x) * 64 + ((k) ^ ((x) & 7) * 8) \
                 : ((uint)(x) / 64 * BK + (k)) * 64 + ((uint)(x) % 64 ^ ((k) & 7) * 8))
#define A_PLACE(x, k) PLACE(A, x, k)
#define B_PLACE(x, k) PLACE(B, x, k)
#include "matrix_nvidia.h"

#define LATE "\n//sm_90a "

// Tells the instruction where 16 steps of k begin, the bytes between blocks of 64 x, and between 8 rows.
#define DESCRIPTOR(X, stage, x, k)                                                                                   \
    ((LOCAL_ADDRESS(steps) + 2 * ((stage) * STEP_SIZE + X##_START + (x) * 64 + (k) * (X##_ALONG_K ? 1 : 64))) >> 4 | \
     (ulong)(X##_ALONG_K ? 1 : BK * 128 >> 4) << 16 | (ulong)(1024 >> 4) << 32 | 1ul << 62)

#define SUMS_4(j) "+f"(sum[j][0]), "+f"(sum[j][1]), "+f"(sum[j][2]), "+f"(sum[j][3])
#define SUMS_16(j) SUMS_4(j), SUMS_4(j + 1), SUMS_4(j + 2), SUMS_4(j + 3)
#define SUMS SUMS_16(0), SUMS_16(4), SUMS_16(8), SUMS_16(12), SUMS_16(16), SUMS_16(20), SUMS_16(24), SUMS_16(28)
#define SUM_NAMES                                                                  \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"                       \
    "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"             \
    "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"             \
    "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,"             \
    "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,"             \
    "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,"             \
    "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111," \
    "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void matrix(__global const a_element *restrict a, MATRIX_ARGUMENTS, __global float4 *parts) {
    __local ushort steps[STAGES * STEP_SIZE] __attribute__((aligned(1024)));
    const Tile tile = own_tile();
    const uint id = get_local_id(0) % THREADS;

    float sum[BN / 8][4];
    UNROLL for (int i = 0; i < BN / 2; i++) sum[i / 4][i % 4] = 0.0f;

    // One step is being multiplied and the one before may still be, which leaves STAGES - 2 for copies.
    UNROLL for (int step = 0; step < STAGES - 2; step++) { COPY_STEP(step, step) }
    int reading = 0, writing = STAGES - 2;
    _Pragma("unroll 1") for (int step = 0; step < STEPS; step++) {
        asm volatile("cp.async.wait_group %0; fence.proxy.async.shared::cta;" ::"n"(STAGES - 3) : "memory");
        barrier(CLK_LOCAL_MEM_FENCE);
        asm volatile(LATE "wgmma.fence.sync.aligned;\n");
        UNROLL for (int k = 0; k < BK; k += 16) {
            asm volatile(LATE "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" SUM_NAMES "}, "
                              "%128, %129, 1, 1, 1, %130, %131;\n"
                         : SUMS
                         : "l"(DESCRIPTOR(A, reading, id / 128 * 64, k)), "l"(DESCRIPTOR(B, reading, 0, k)),
                           "n"(!A_ALONG_K), "n"(!B_ALONG_K));
        }
        asm volatile(LATE "wgmma.commit_group.sync.aligned;\n");
        COPY_STEP(writing, step + STAGES - 2)
        reading = NEXT_STAGE(reading);
        writing = NEXT_STAGE(writing);
        asm volatile(LATE "wgmma.wait_group.sync.aligned 1;\n" ::: "memory");
    }
    asm volatile(LATE "wgmma.wait_group.sync.aligned 0;\n" : SUMS);

    UNROLL for (int j = 0; j < BN / 8; j += 2)
        deliver_16x16(MATRIX_NAMES, parts, tile, id / 32 * 16, 8 * j, sum[j], sum[j + 1]);
}

// The matrix core for int8 on NVIDIA's matrix units since Ampere (see products/int8.h and ampere.h). A group takes BM
// places by BN channels, and a warp WM by WN of those. A step in local memory has a line of 64 k for each place, and
// then one for each channel. The channels' lines are so ordered that a lane's sums are for eight neighbouring channels.
#include "layout.h"
#include "gpu/int8_rows.h"
#define SUM_CONSTRAINT "+r"
#include "ampere.h"

#define BK 64
#define STEPS CEIL_DIV(K, BK)
#define THREADS (BM / WM * (BN / WN) * 32)
#define DOWN CEIL_DIV(PLACES, BM)
#define ACROSS CEIL_DIV(CHANNELS, BN)
#define STEP_BYTES ((BM + BN) * BK)
#define CHANNEL_OF(line) ((line) / 32 * 32 + (line) % 8 / 2 * 8 + (line) % 32 / 8 * 2 + (line) % 2)

// Where a line's run of 16 bytes lies. The XOR spreads the same run of eight lines over all banks.
#define RUN_AT(line, run) ((line) * BK + ((run) ^ (line) >> 1 & 3) * 16)

// Starts the copies of one step. Lines past the edge repeat the last one, and their sums are never stored.
INLINE void copy_step(uint to, __global const uchar *activations, __global const uchar *rows, int g, int top, int left,
                      int step) {
    const int id = get_local_id(0) % THREADS, run = id % 4, k = step * BK + 16 * run;
    const bool in_k = K % BK == 0 || k < K;
    UNROLL for (int first = 0; first < BM; first += THREADS / 4) {
        const int line = first + id / 4, place = min(top + line, PLACES - 1);
        const bool present = in_k && ACTIVATION_INSIDE(place, k);
        copy_run(to + RUN_AT(line, run), activations + ACTIVATION_AT(g, place, k), present, true);
    }
    UNROLL for (int first = 0; first < BN; first += THREADS / 4) {
        const int line = first + id / 4, channel = min(left + CHANNEL_OF(line), CHANNELS - 1);
        copy_run(to + RUN_AT(BM + line, run), rows + (g * CHANNELS + channel) * K + k, in_k, true);
    }
}

// Finishes a lane's sums for one of its two places, in four blocks side by side.
INLINE void deliver(MATRIX_OPERANDS, int g, int place, int channel, const int *sums) {
    if (place >= PLACES || channel >= CHANNELS) return;
#if FINISHES_EIGHT
    const int8 eight = (int8)(sums[0], sums[1], sums[4], sums[5], sums[8], sums[9], sums[12], sums[13]);
    finish_eight(MATRIX_NAMES, g, place, channel, eight);
#else
    UNROLL for (int i = 0; i < 8; i++)
        if (CHANNELS % 8 == 0 || channel + i < CHANNELS) finish(MATRIX_NAMES, g, place, channel + i, sums[i / 2 * 4 + i % 2]);
#endif
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void matrix(__global const uchar *restrict activations, __global const uchar *restrict rows, MATRIX_ARGUMENTS) {
    __local uchar ring[STAGES * STEP_BYTES] __attribute__((aligned(128)));
    const uint group = get_group_id(0), id = get_local_id(0) % THREADS, steps = LOCAL_ADDRESS(ring);
    const int g = group / (DOWN * ACROSS), top = group / ACROSS % DOWN * BM, left = group % ACROSS * BN;
    const int lane = id % 32, own_top = id / 32 % (BM / WM) * WM, own_left = id / 32 / (BM / WM) * WN;

    int sums[WM / 16][WN / 2];  // four for each block of 16 places by 8 channels
    UNROLL for (int i = 0; i < WM * WN / 32; i++) sums[i / (WN / 2)][i % (WN / 2)] = 0;
    UNROLL for (int step = 0; step < STAGES - 1; step++) {
        if (step < STEPS) copy_step(steps + step * STEP_BYTES, activations, rows, g, top, left, step);
        END_STEP()
    }
    int reading = 0, writing = STAGES - 1;
    UNROLL_BY(1) for (int step = 0; step < STEPS; step++) {
        AWAIT_STEP()
        const int coming = step + STAGES - 1;
        if (coming < STEPS) copy_step(steps + writing * STEP_BYTES, activations, rows, g, top, left, coming);
        END_STEP()
        UNROLL for (int run = 0; run < BK / 16; run += 2) {
            const uint stage = steps + reading * STEP_BYTES;
            const uint first_place = stage + RUN_AT(own_top + lane % 16, run + lane / 16);
            const uint first_channel = stage + RUN_AT(BM + own_left + lane / 16 * 8 + lane % 8, run + lane / 8 % 2);
            uint x[WM / 16][4], w[WN / 16][4];
            UNROLL for (int i = 0; i < WM / 16; i++) LDMATRIX("", x[i], first_place + 16 * BK * i);
            UNROLL for (int j = 0; j < WN / 16; j++) LDMATRIX("", w[j], first_channel + 16 * BK * j);
            UNROLL for (int i = 0; i < WM / 16; i++)
                UNROLL for (int j = 0; j < WN / 8; j++)
                    MMA("m16n8k32.row.col.s32.u8.s8.s32", sums[i] + 4 * j, x[i], w[j / 2] + j % 2 * 2);
        }
        writing = reading;
        reading = NEXT_STAGE(reading);
    }

    UNROLL for (int j = 0; j < WN; j += 32) {
        UNROLL for (int i = 0; i < WM / 8; i++) {
            const int place = top + own_top + 8 * i + lane / 4, channel = left + own_left + j + lane % 4 * 8;
            deliver(MATRIX_NAMES, g, place, channel, sums[i / 2] + j / 2 + i % 2 * 2);
        }
    }
}

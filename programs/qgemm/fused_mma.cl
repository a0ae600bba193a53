// float16 on the matrix units of NVIDIA's GPUs since Ampere, with the weights decoded in registers. They lie as in
// packed.h, so a model's decoding can share them. A group takes BM rows of x and STRIPS strips of 32 columns. SPLIT
// warps share a strip, and in each step each takes four groups of its weights.
// Local memory holds a ring of STAGES steps of x, as [row][run of 8], and at last the sums that are to be joined.
//
// mma.sync multiplies 16 x 16 weights by 16 x 8 of x. Lane 4 * quad + part brings four terms of two columns on the
// left, and the same terms of row `quad` on the right. The order of the terms is free, so a lane takes those of its
// part's group, in the four columns of its quad. It gets those columns' sums for the rows 2 * part and 2 * part + 1.
#define SUM_CONSTRAINT "+f"
#include "nvidia/ampere.h"
#include "ahead.h"

#define THREADS (32 * STRIPS * SPLIT)
#define BK (4 * Q_GROUP * SPLIT)
#define STEPS CEIL_DIV(K, BK)
#define ROW_RUNS (BK / 8)
#define STAGE_RUNS (BM * ROW_RUNS)
#define KEPT (BM / 4)  // quads of sums in a work-item
#define JOINED (SPLIT > 1 ? KEPT * THREADS : 0)
// The XORs spread what two rows' four parts read together over all banks.
#define PLACE(row, run) ((row) * ROW_RUNS + ((run) ^ (row) % 2 ^ (run) / 8 % 2 * 2))

// Starts the copies of one step, as one group of copies. Rows past M repeat the last one, and terms past K are zero.
INLINE void copy_step(__local uint4 *stage, __global const half *x, uint m0, uint step) {
    UNROLL for (uint i = 0; i < CEIL_DIV(STAGE_RUNS, THREADS); i++) {
        const uint number = (uint)get_local_id(0) % THREADS + i * THREADS;
        const uint row = number / ROW_RUNS, run = number % ROW_RUNS, k = step * BK + 8 * run;
        const uint m = M % BM ? min(m0 + row, M - 1u) : m0 + row;
        const bool present = K % BK == 0 || k < K;
        if (step < STEPS && (STAGE_RUNS % THREADS == 0 || row < BM))
            copy_run(LOCAL_ADDRESS(stage + PLACE(row, run)), x + m * K + (present ? k : 0), present, true);
    }
    END_STEP()
}

// Decodes the four terms from `first` on, as the left operands for the first two columns and for the last two.
INLINE void decode(uint *left, const uint4 *words, int first, float4 scale, float4 offset) {
    UNROLL for (int pair = 0; pair < 2; pair++) {
        const float4 even = scaled_level(centred_level(words, first + 2 * pair), scale, offset);
        const float4 odd = scaled_level(centred_level(words, first + 2 * pair + 1), scale, offset);
        UNROLL for (int column = 0; column < 4; column++)
            left[column / 2 * 4 + 2 * pair + column % 2] = two_to_word((float2)(q_lane(even, column), q_lane(odd, column)));
    }
}

// Quad i of a work-item's sums, and its row in the tile.
#define QUAD(i) (float4)(sum[(i) / 2][(i) % 2], sum[(i) / 2][(i) % 2 + 2], sum[(i) / 2][(i) % 2 + 4], sum[(i) / 2][(i) % 2 + 6])
#define ROW(i) ((i) / 2 * 8 + 2 * part + (i) % 2)

// The arguments are not `restrict`, which would let a compiler put off the loads until after a barrier.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void fused(__global const half *x, Q_PACKED(, const), Q_RESULTS()) {
    __local uint4 room[STAGES * STAGE_RUNS > JOINED ? STAGES * STAGE_RUNS : JOINED] __attribute__((aligned(128)));
    const uint id = get_local_id(0) % THREADS, part = id % 4, quad = id % 32 / 4, turn = id / (32 * STRIPS);
    // Neighbouring groups share their strips, which are then read from memory once.
    const uint group = get_group_id(0), m0 = group % CEIL_DIV(M, BM) * BM;
    const uint n = (group / CEIL_DIV(M, BM) * STRIPS + id / 32 % STRIPS) * STRIP + 4 * quad;
    const uint own = (4 * turn + part) * Q_GROUP;  // where this work-item's terms start in a step
    Q_GO_TO(min(n, Q_STRIPS * STRIP - 4u))
    DECLARE_NEXT_GROUP
    FETCH_GROUP(own)
    UNROLL for (uint step = 0; step < STAGES - 1; step++) copy_step(room + step * STAGE_RUNS, x, m0, step);

    float sum[BM / 8][8];
    UNROLL for (int i = 0; i < BM; i++) sum[i / 8][i % 8] = 0.0f;
    uint reading = 0, writing = STAGES - 1;
    UNROLL_BY(1) for (uint step = 0; step < STEPS; step++) {
        TAKE_GROUP
        if (step + 1 < STEPS) FETCH_GROUP((step + 1) * BK + own)
        AWAIT_STEP()
        copy_step(room + writing * STAGE_RUNS, x, m0, step + STAGES - 1);
        UNROLL for (int run = 0; run < Q_GROUP / 8; run++) {
            uint left[2][8];
            decode(left[0], words, 8 * run, scale, offset);
            decode(left[1], words, 8 * run + 4, scale, offset);
            __local const uint4 *rows = room + reading * STAGE_RUNS + PLACE(quad, own / 8 + run);
            UNROLL for (int i = 0; i < BM / 8; i++) {
                const uint4 eight = rows[8 * i * ROW_RUNS];
                const uint right[4] = {eight.x, eight.y, eight.z, eight.w};
                UNROLL for (int j = 0; j < 4; j++)
                    MMA("m16n8k16.row.col.f32.f16.f16.f32", sum[i] + j % 2 * 4, left[j / 2] + j % 2 * 4, right + j / 2 * 2);
            }
        }
        writing = reading;
        reading = NEXT_STAGE(reading);
    }

    Q_FACTOR_ALONE
#if SPLIT > 1
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < KEPT; i++) room[i * THREADS + id] = as_uint4(QUAD(i));
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = turn; i < KEPT; i += SPLIT) {
        float4 whole = 0.0f;
        UNROLL for (uint other = 0; other < SPLIT; other++)
            whole += as_float4(room[i * THREADS + other * (32 * STRIPS) + id % (32 * STRIPS)]);
#else
    UNROLL for (int i = 0; i < KEPT; i++) {
        const float4 whole = QUAD(i);
#endif
        if (M % BM == 0 || m0 + ROW(i) < M) q_finish(Q_TARGET_NAMES, m0 + ROW(i), n, &whole);
    }
}

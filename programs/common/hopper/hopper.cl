// The matrix core for float16 and int8 on Hopper (see jobs.h), with sums of 32 bits.
// Local memory holds a ring of STAGES steps, then OUTBOXES boxes for each consumer warp, then the ring's barriers.
// A producer warpgroup fills the ring (see operands.h), and runs ahead into the next job. Each of the BM / 64
// consumer warpgroups multiplies its 64 rows straight from the ring. A step is 128 bytes of k.
// The tile's columns are contiguous in C. Results pass through a box, 16 rows of 128 bytes at a time, so that they
// leave in whole lines. If ASYNC_STORES, the copy engine takes full boxes while the next job is multiplied.
// A model's epilogue takes the results as they leave the box, where its own accesses are whole lines too.
#include "layout.h"
#define KEPT (BN / 2)
#include "operands.h"

#if ELEMENT_BYTES == 1
#define RESULT_BYTES OUT_BYTES
#else
#define RESULT_BYTES 2
#endif
#if EPILOGUE
#undef ASYNC_STORES
#define ASYNC_STORES 0
#endif
#define BOX_COLUMNS (128 / RESULT_BYTES)
#define BOX_BYTES (16 * 128)
#define OUTBOXES_START (STAGES * STAGE_BYTES)
#define BARRIERS_START (OUTBOXES_START + WARPS * OUTBOXES * BOX_BYTES)

// The descriptor of the `quarter`-th 32 bytes of k, from x on.
#define OPERAND(X, stage_at, x, quarter) \
    descriptor((stage_at) + (x) * 128, X##_START + (quarter) * (LINES_ALONG_K(X) ? 32 : 16 * 128), LINES_ALONG_K(X))

INLINE void multiply_step(accumulator *sums, uint stage_at, uint top) {
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
        const ulong left = SWAP ? OPERAND(B, stage_at, top, quarter) : OPERAND(A, stage_at, top, quarter);
        const ulong right = SWAP ? OPERAND(A, stage_at, 0, quarter) : OPERAND(B, stage_at, 0, quarter);
#if ELEMENT_BYTES == 2
        asm volatile(WGMMA("k16.f32.f16.f16") "%[left], %[right], 1, 1, 1, %[turn_left], %[turn_right];\n"
                     : SUMS(sums)
                     : [left] "l"(left), [right] "l"(right),
                       [turn_left] "n"(SWAP ? !LINES_ALONG_K(B) : !LINES_ALONG_K(A)),
                       [turn_right] "n"(SWAP ? !LINES_ALONG_K(A) : !LINES_ALONG_K(B)));
#elif A_IS_WEIGHTS == SWAP  // the rows are activations, which are unsigned
        asm volatile(WGMMA("k32.s32.u8.s8") "%[left], %[right], 1;\n"
                     : SUMS(sums) : [left] "l"(left), [right] "l"(right));
#else
        asm volatile(WGMMA("k32.s32.s8.u8") "%[left], %[right], 1;\n"
                     : SUMS(sums) : [left] "l"(left), [right] "l"(right));
#endif
    }
}

#if ELEMENT_BYTES == 2
#define PUT_PAIR(to, first, second) (*(__local uint *)(to) = two_halves(first, second))
#else
typedef result result_pair __attribute__((ext_vector_type(2)));
#define PUT_PAIR(to, first, second) (*(__local result_pair *)(to) = (result_pair)(first, second))
#endif

// The widest aligned piece of a row of C.
#if C_RUN * RESULT_BYTES == 16
typedef uint4 result_run;
#elif C_RUN * RESULT_BYTES == 8
typedef uint2 result_run;
#elif C_RUN * RESULT_BYTES == 4
typedef uint result_run;
#elif C_RUN * RESULT_BYTES == 2
typedef ushort result_run;
#else
typedef uchar result_run;
#endif
#define BOX_RUNS (BOX_COLUMNS / C_RUN)
#define LANES_ACROSS MIN(BOX_RUNS, 32)

INLINE void store_run(MATRIX_OPERANDS, int at, result_run run) {
#if !EPILOGUE
    *(__global result_run *)(c + at) = run;
#elif C_RUN == 8
    OUTPUT8(c, at, (float8)(four_from_words(run.lo), four_from_words(run.hi)));
#elif RESULT_BYTES == 2
    UNROLL for (int i = 0; i < C_RUN; i++) OUTPUT(c, at + i, vload_half(i, (const half *)&run));
#elif C_RUN == 4
    OUTPUT4(c, at, as_float4(run));
#else
    UNROLL for (int i = 0; i < C_RUN; i++) OUTPUT(c, at + i, ((const float *)&run)[i]);
#endif
}

// A box may hold int8's bare sums, which are finished as they leave it.
#define SUMS_IN_BOX (FINISHES_EIGHT && A_IS_WEIGHTS == SWAP)

// Stores the first `count` columns of a box in C, from (top, left) on.
INLINE void store_box(MATRIX_OPERANDS, __local const uchar *box, int g, int top, int left, int count) {
    const int lane = get_local_id(0) % 32;
#if SUMS_IN_BOX
    const int column = lane % 4 * 8;
    if (column >= count || (COLUMNS % BN && left + column >= COLUMNS)) return;
    UNROLL for (int i = 0; i < 16; i += 8) {
        const int row = i + lane / 4;
        const int4 low = *(__local const int4 *)(box + SWIZZLED(row, column * 4));
        const int4 high = *(__local const int4 *)(box + SWIZZLED(row, column * 4 + 16));
        if (ROWS % 16 == 0 || top + row < ROWS) finish_eight(MATRIX_NAMES, g, top + row, left + column, (int8)(low, high));
    }
#else
    UNROLL for (int first = 0; first < BOX_RUNS; first += LANES_ACROSS) {
        const int column = (first + lane % LANES_ACROSS) * C_RUN;
        if (column >= count || (COLUMNS % BN && left + column >= COLUMNS)) continue;
        UNROLL for (int i = 0; i < 16; i += 32 / LANES_ACROSS) {
            const int row = i + lane / LANES_ACROSS;
            const result_run run = *(__local const result_run *)(box + SWIZZLED(row, column * RESULT_BYTES));
            if (ROWS % 16 == 0 || top + row < ROWS) store_run(MATRIX_NAMES, RESULT_AT(g, top + row, left + column), run);
        }
    }
#endif
}

// Old values of C come in through the box too, since a load in the sums' own order touches eight lines.
#define OLD_IN_BOX (READS_C && RESULT_BYTES == 2 && C_RUN == 8)

// Fills a box with the first `count` columns of C from (top, left) on.
INLINE void load_box(MATRIX_OPERANDS, __local uchar *box, int g, int top, int left, int count) {
    const int lane = get_local_id(0) % 32, column = lane % 8 * 8;
    UNROLL for (int i = 0; i < 16; i += 4) {
        const int row = i + lane / 8;
        const bool inside = column < count && (COLUMNS % BN == 0 || left + column < COLUMNS) &&
                            (ROWS % 16 == 0 || top + row < ROWS);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     ::"r"(LOCAL_ADDRESS(box + SWIZZLED(row, column * 2))), "l"(c + RESULT_AT(g, top + row, left + column)),
                       "r"(inside ? 16 : 0) : "memory");
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    sync_warp();
}

// Completes a lane's eight sums of the 16 columns from `first` on into their places in a box, which starts at
// (top, left). All their old values are read first, since a load cannot pass a store to the same box.
INLINE void put_block(MATRIX_OPERANDS, const accumulator *sums, __local uchar *box, int g, int top, int left, int first) {
    const int lane = get_local_id(0) % 32;
#define OWN_ROW(i) (lane / 4 + (i) / 2 % 2 * 8)
#define OWN_COLUMN(i) (first + (i) / 4 * 8 + lane % 4 * 2)
#define OWN_PLACE(i) (box + SWIZZLED(OWN_ROW(i), OWN_COLUMN(i) * RESULT_BYTES))
#if OLD_IN_BOX
    float2 old[4];
    UNROLL for (int i = 0; i < 8; i += 2) old[i / 2] = two_from_word(*(__local const uint *)OWN_PLACE(i));
#define RESULT(i, j) \
    completed_with(MATRIX_NAMES, g, M_AND_N(top + OWN_ROW(i), left + OWN_COLUMN(i) + j), sums[i + j], old[i / 2].s##j)
#elif SUMS_IN_BOX
#define RESULT(i, j) as_float(sums[i + j])
#else
#define RESULT(i, j) COMPLETED(g, top + OWN_ROW(i), left + OWN_COLUMN(i) + j, sums[i + j])
#endif
    UNROLL for (int i = 0; i < 8; i += 2) PUT_PAIR(OWN_PLACE(i), RESULT(i, 0), RESULT(i, 1));
}

// Completes and stores a warp's sums, whose first row is `top`.
INLINE void deliver(MATRIX_OPERANDS, const accumulator *sums, __local uchar *boxes, __global const uchar *c_map,
                    Job job, int top) {
    const int lane = get_local_id(0) % 32;
    UNROLL for (int turn = 0; turn < CEIL_DIV(BN, BOX_COLUMNS); turn++) {
        const int first = turn * BOX_COLUMNS, count = MIN(BOX_COLUMNS, BN - first);
        __local uchar *box = boxes + turn % OUTBOXES * BOX_BYTES;
        if (ASYNC_STORES && turn == 0) AWAIT_BOXES_OUT(0);  // the box must be free again
        if (ASYNC_STORES && turn >= OUTBOXES) AWAIT_BOXES_OUT(OUTBOXES - 1);
        sync_warp();
        if (OLD_IN_BOX) load_box(MATRIX_NAMES, box, job.g, top, job.column + first, count);
        UNROLL for (int column = 0; column < BOX_COLUMNS; column += 16) {
            if (column < count) put_block(MATRIX_NAMES, sums + (first + column) / 2, box, job.g, top, job.column + first, column);
        }
        if (ASYNC_STORES && count == BOX_COLUMNS) {
            publish_local_writes();
            sync_warp();
            if (lane == 0) copy_box_out(c_map, (job.column + first) * RESULT_BYTES, top, job.g, LOCAL_ADDRESS(box));
        } else {
            sync_warp();
            store_box(MATRIX_NAMES, box, job.g, top, job.column + first, count);
        }
    }
}

__kernel __attribute__((reqd_work_group_size(2 * BM + 128, 1, 1)))
void matrix(__global const uchar *restrict a, MATRIX_ARGUMENTS, __global uint4 *parts, __global uint *counters,
            __global uchar *maps) {
    __local uchar memory[BARRIERS_START + 16 * STAGES] __attribute__((aligned(1024)));
    const uint stages = from_first_lane(LOCAL_ADDRESS(memory)), barriers = stages + BARRIERS_START;
    const uint warp = from_first_lane(get_local_id(0) / 32), lane = get_local_id(0) % 32;
    // Each group has maps of A, B and C. They are drafted in a box, before anything has been multiplied.
    maps += get_group_id(0) * (3 * MAP_BYTES);
    __global uchar *c_map = maps + 2 * MAP_BYTES;
    const uint drafts = stages + OUTBOXES_START;
    if (warp >= WARPS) map_operands(a, (__global const uchar *)b, maps, drafts, warp - WARPS);
    init_ring(barriers, FILLERS);
    if (warp >= WARPS) {
        produce(a, (__global const uchar *)b, maps, stages, barriers);
        return;
    }
    if (ASYNC_STORES) {
        if (warp == 0) update_map(c_map, drafts + 2 * MAP_BYTES, c, COLUMNS * RESULT_BYTES, ROWS, MATRICES, 16);
        asm volatile("bar.sync 1, %0;" ::"n"(32 * WARPS) : "memory");  // the consumers only
        acquire_map(c_map);
    }

    Ring ring = {0, 0};
    FOR_OWN_JOBS(number) {
        prefetch_operands(MATRIX_NAMES, job_number(number), warp);
        accumulator sums[BN / 2];
        UNROLL for (int i = 0; i < BN / 2; i++) sums[i] = 0;
        Ring previous = ring;
        _Pragma("unroll 1") for (int step = 0; step < STEPS; step++) {
            await_phase(FULL(barriers, ring), ring.parity);
            if (B_SOURCE == GATHERED) publish_local_writes();
            BEGIN_PRODUCTS();
            multiply_step(sums, stages + ring.stage * STAGE_BYTES, warp / 4 * 64);
            COMMIT_PRODUCTS();
            AWAIT_EARLIER_PRODUCTS();
            if (step > 0 && lane == 0) arrive(EMPTY(barriers, previous));
            previous = ring;
            ring = advanced(ring);
        }
        AWAIT_PRODUCTS(sums);
        if (lane == 0) arrive(EMPTY(barriers, previous));

        const Job job = job_number(number);
        const int top = job.row + 16 * warp;
        if (top < ROWS && join_parts(sums, parts, counters, job, warp))
            deliver(MATRIX_NAMES, sums, memory + OUTBOXES_START + warp * (OUTBOXES * BOX_BYTES), c_map, job, top);
    }
    if (ASYNC_STORES) AWAIT_BOXES_OUT(0);
}

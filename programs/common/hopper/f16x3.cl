// The matrix core for float32 on Hopper (see jobs.h). With each operand split into two float16 (see
// f16x3_operands.h), a product is three on the matrix units: low * high + high * low + high * high.
// Local memory holds a ring of STAGES steps of the columns' operand, then the ring's barriers. The rows' operand
// is split in registers, with a scale for each row and step, while another warpgroup multiplies. Every tile along
// a row repeats that work, so with PRESPLIT a launch of its own does it once.
// The units truncate as they add, so they sum only one step of 64 terms; float additions do the rest.
//
// The result has float32's accuracy on any input. For every sum, the core bounds the error that faint elements can
// have caused. A sum for which that is too much, or which met an infinity or a NaN, is done again in plain float32.
#include "layout.h"

// A work-item has two adjacent rows, and four adjacent columns of each 16. After its BN / 2 sums, it keeps two
// figures for each row: the largest element, and the sum of 1 / scale over the faint elements, or more.
#define KEPT (BN / 2 + 4)
#define LARGEST(r) (BN / 2 + (r))
#define FAINTNESS(r) (BN / 2 + 2 + (r))
#define ROW_OF_SUM(i) ((i) / 2 % 2)
#define COLUMN_OF_SUM(i) ((i) / 8 * 16 + (i) / 4 % 2 * 2 + (i) % 2)
#define SUM_AT(r, block, j) (8 * (block) + (j) / 2 * 4 + 2 * (r) + (j) % 2)
#include "f16x3_operands.h"

#define WARPGROUPS (BM / 64)
#define AHEAD (STAGES - 2)  // steps on order; one more is being multiplied, and slower warps may be at the one before
#define TOO_LARGE 0x1p80f   // for the sums, which are in the columns' scale, to be safe from overflow

// Splits a work-item's share of one row of a step into its places in wgmma's registers. Returns 1 / scale.
INLINE float split_row(const float *x, int r, uint *high, uint *low, float *kept) {
    float largest = 0.0f;
    uint faintest = UINT_MAX;
    UNROLL for (int i = 0; i < 16; i++) {
        largest = fmax(largest, fabs(x[i]));
        faintest = min(faintest, faintness_key(as_uint(x[i])));
    }
    largest = fmax(largest, from_other_lane(largest, 1));
    largest = fmax(largest, from_other_lane(largest, 2));
    const Scale scale = scale_for(largest);
    kept[LARGEST(r)] = fmax(kept[LARGEST(r)], largest);
    kept[FAINTNESS(r)] += faintest < scale.least_key ? 16 * scale.inverse : 0.0f;
    UNROLL for (int i = 0; i < 16; i += 2)
        split_pair(x[i] * scale.factor, x[i + 1] * scale.factor, &high[i + r], &low[i + r]);
    return scale.inverse;
}

// A work-item's share of the next step of the rows, on its way from global memory: `fetch` starts the loads, and
// `take` gives the halves and the two rows' 1 / scale.
#if PRESPLIT
// The split rows are [g][block of 16 rows][step], and each of those is the registers of a warp, four at a time:
// [high, low][4][lane], and then the figures that are kept, for each pair of rows.
#define ROW_BLOCKS (TILES_DOWN * WARPS)
#define BLOCK_VECTORS (8 * 32 + 8)
#define BLOCK_AT(g, top, step) ((((size_t)(g) * ROW_BLOCKS + (uint)(top) / 16) * ALL_STEPS + (step)) * BLOCK_VECTORS)

__kernel void split_rows(__global const float *restrict rows, __global uint4 *restrict blocks) {
    const uint lane = get_local_id(0) % 32, block = get_global_id(0) / 32 / ALL_STEPS;
    const int step = get_global_id(0) / 32 % ALL_STEPS, g = block / ROW_BLOCKS, top = block % ROW_BLOCKS * 16;
    float x[32], kept[KEPT] = {0.0f};
    uint halves[32];
    read_rows(x, rows, g, top + lane / 4 * 2, step);
    UNROLL for (int r = 0; r < 2; r++) {
        split_row(x + 16 * r, r, halves, halves + 16, kept);
        kept[FAINTNESS(r)] += from_other_lane(kept[FAINTNESS(r)], 1);
        kept[FAINTNESS(r)] += from_other_lane(kept[FAINTNESS(r)], 2);
    }
    blocks += BLOCK_AT(g, top, step);
    UNROLL for (int i = 0; i < 32; i += 4)
        blocks[8 * i + lane] = (uint4)(halves[i], halves[i + 1], halves[i + 2], halves[i + 3]);
    // Each of the four work-items that share a row gets a quarter of its faintness.
    const float4 figures = {kept[LARGEST(0)], kept[LARGEST(1)], kept[FAINTNESS(0)] / 4, kept[FAINTNESS(1)] / 4};
    if (lane % 4 == 0) blocks[8 * 32 + lane / 4] = as_uint4(figures);
}

typedef struct {
    uint4 halves[8];
    float4 figures;
} Fetched;

INLINE void fetch(Fetched *next, __global const float *rows, int g, int top, int step) {
    const uint lane = get_local_id(0) % 32;
    __global const uint4 *block = (__global const uint4 *)rows + BLOCK_AT(g, top, step);
    UNROLL for (int i = 0; i < 8; i++) next->halves[i] = block[32 * i + lane];
    next->figures = as_float4(block[8 * 32 + lane / 4]);
}

INLINE void take(const Fetched *next, uint *high, uint *low, float *unscale, float *kept) {
    UNROLL for (int i = 0; i < 32; i += 4) {
        uint *to = i < 16 ? high + i : low + i - 16;
        const uint4 four = next->halves[i / 4];
        to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
    }
    UNROLL for (int r = 0; r < 2; r++) {
        const float largest = r ? next->figures.y : next->figures.x;
        kept[LARGEST(r)] = fmax(kept[LARGEST(r)], largest);
        kept[FAINTNESS(r)] += r ? next->figures.w : next->figures.z;
        unscale[r] = scale_for(largest).inverse;
    }
}
#else
typedef struct {
    float x[32];
} Fetched;

INLINE void fetch(Fetched *next, __global const float *rows, int g, int top, int step) {
    read_rows(next->x, rows, g, top, step);
}

INLINE void take(const Fetched *next, uint *high, uint *low, float *unscale, float *kept) {
    UNROLL for (int r = 0; r < 2; r++) unscale[r] = split_row(next->x + 16 * r, r, high, low, kept);
}
#endif

// sums = left * right + sums, or without the last term unless `adds`, for the `quarter`-th 16 k of a step.
#define MULTIPLY(sums, left, stage_at, offset, quarter, adds)                                                 \
    asm volatile(WGMMA("k16.f32.f16.f16") "{%[a0], %[a1], %[a2], %[a3]}, %[right], " #adds ", 1, 1, 0;\n"   \
                 : SUMS(sums)                                                                               \
                 : [a0] "r"(left[4 * (quarter)]), [a1] "r"(left[4 * (quarter) + 1]),                        \
                   [a2] "r"(left[4 * (quarter) + 2]), [a3] "r"(left[4 * (quarter) + 3]),                    \
                   [right] "l"(descriptor(stage_at, (offset) + 32 * (quarter), true)))

// Two warpgroups use the matrix units in turns, so that one splits while the other multiplies. Three do as well
// without. Named barriers 1 and 2 pass the turn.
INLINE void await_turn(uint warpgroup) {
    if (WARPGROUPS == 2) asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
}

INLINE void pass_turn(uint warpgroup) {
    if (WARPGROUPS == 2) asm volatile("bar.arrive %0, 256;" ::"r"(2 - warpgroup) : "memory");
}

// One warp orders this group's `count`-th step of the columns, counted through all its jobs, if it has that many.
INLINE void order_step(__global const uchar *packed, uint count, uint stages, uint barriers) {
    const uint number = get_group_id(0) + count / STEPS * get_num_groups(0);
    if (number >= JOBS) return;
    const Job job = job_number(number);
    const Ring ring = {count % STAGES, ~(count / STAGES) & 1};
    const size_t tile = job.g * TILES_ACROSS + (uint)job.column / BN;
    packed += (tile * ALL_STEPS + job.first_step + count % STEPS) * STAGE_BYTES;
    await_phase(EMPTY(barriers, ring), ring.parity);
    if (get_local_id(0) % 32 == 0) {
        arrive_expecting(FULL(barriers, ring), STAGE_BYTES);
        copy_in(stages + ring.stage * STAGE_BYTES, packed, STAGE_BYTES, FULL(barriers, ring));
    }
}

// A warp prefetches its rows of that step: loads are issued one step ahead, which is too late for a cache miss.
// It does not pay for float32 rows that lie otherwise than along k, or whose indices take long to work out.
INLINE void prefetch_step(__global const float *rows, uint count, int warp) {
    const uint number = get_group_id(0) + count / STEPS * get_num_groups(0);
    if (number >= JOBS) return;
    const Job job = job_number(number);
    const int top = job.row + 16 * warp, step = job.first_step + count % STEPS;
#if PRESPLIT
    __global const uint4 *block = (__global const uint4 *)rows + BLOCK_AT(job.g, top, step);
    if (get_local_id(0) % 32 == 0)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(block), "n"(16 * BLOCK_VECTORS));
#else
    if (ROWS_ALONG_K && SHARED_K == 64) prefetch_rows(rows, job.g, top, step);
#endif
}

// A warp adds up one sum in plain float32. It stops and returns false as soon as the terms' sizes exceed `enough`.
INLINE bool plain_sum(float *total, __global const float *a, __global const float *b, int g, int m, int n,
                      float enough) {
    float sum = 0.0f, sizes = 0.0f;
    _Pragma("unroll 1") for (int first = 0; first < K; first += 128) {
        UNROLL for (int i = 0; i < 128; i += 32) {
            const int k = first + i + get_local_id(0) % 32;
            const float left = k < K ? A_ELEMENT(a, g, m, k) : 0.0f, right = k < K ? B_ELEMENT(b, g, n, k) : 0.0f;
            sum = fma(left, right, sum);
            sizes += fabs(left * right);
        }
        const float all_sizes = warp_total(sizes);
        if (lanes_with(all_sizes > enough)) return false;
        if (lanes_with(isnan(all_sizes))) break;
    }
    *total = warp_total(sum);
    return true;
}

// Takes the columns' scales out of a warp's sums, and replaces those that cannot be trusted.
// A faint element is off by 2^-25 / scale at most, and its partner is at most the largest of its row or column. A sum
// is trusted if all such errors come to at most 2^-22 of it, or of the sum of its terms' sizes. So that must reach
// LEAST, in the column's scale, in which the column's largest is below 2^15. A NaN there means never.
#define LEAST(r, note) (from_row[r] + for_each_faint[r] * (note).y)

INLINE void settle(float *kept, __global const float *a, __global const float *b, __global const float2 *notes, int g,
                   int top, int left) {
    float from_row[2], for_each_faint[2];
    UNROLL for (int r = 0; r < 2; r++) {
        float faintness = kept[FAINTNESS(r)];
        faintness += from_other_lane(faintness, 1);
        faintness += from_other_lane(faintness, 2);
        from_row[r] = kept[LARGEST(r)] < TOO_LARGE ? faintness * 0x1p12f : NAN;
        for_each_faint[r] = kept[LARGEST(r)] * 0x1p-3f;
    }
    notes += g * PADDED_COLUMNS + left;

    ulong doubtful = 0;  // a bit for each sum
    UNROLL for (int i = 0; i < BN / 2; i++) {
        const float4 two_notes = *(__global const float4 *)(notes + COLUMN_OF_SUM(i & ~1));
        const float2 note = i % 2 ? two_notes.hi : two_notes.lo;
        if (!(fabs(kept[i]) >= LEAST(ROW_OF_SUM(i), note))) doubtful |= 1ul << i;
        kept[i] *= note.x;
    }

    // The warp works through them together, for one lane and one sum at a time.
    for (uint lanes; (lanes = lanes_with(doubtful != 0));) {
        const int owner = 31 - clz(lanes), i = doubtful ? 63 - clz(doubtful) : 0;
        const float2 note = notes[COLUMN_OF_SUM(i)];
        const float least = ROW_OF_SUM(i) ? LEAST(1, note) : LEAST(0, note);
        const float enough = as_float(from_lane(as_uint(least * note.x), owner));
        const int row = from_lane(top + ROW_OF_SUM(i), owner), column = from_lane(left + COLUMN_OF_SUM(i), owner);
        const bool owns = get_local_id(0) % 32 == owner;
        if (owns) doubtful ^= 1ul << i;
        float plain;
        const bool inside = row < ROWS && column < COLUMNS;
        if (inside && plain_sum(&plain, a, b, g, M_OF(row, column), N_OF(row, column), enough)) {
            const int replaced = owns ? i : -1;
            UNROLL for (int j = 0; j < BN / 2; j++) kept[j] = j == replaced ? plain : kept[j];
        }
    }
}

// Completes and stores a work-item's sums, as vectors along whichever of the tile's axes is contiguous in C.
#define STORES_QUADS (C_ALONG_M == SWAP && C_RUN == 4)
INLINE void deliver(MATRIX_OPERANDS, const float *sums, int g, int top, int left) {
    float results[BN / 16][2][4];  // all before any store, which would hold up the loads of C that follow it
    UNROLL for (int block = 0; block < BN / 16; block++) {
        UNROLL for (int r = 0; r < 2; r++) {
            const int row = top + r, first = left + 16 * block;
            const bool reads_quad = READS_C && STORES_QUADS && (ROWS % BM == 0 || row < ROWS) && (COLUMNS % BN == 0 || first < COLUMNS);
            const float4 quad = reads_quad ? LOAD4(c, RESULT_AT(g, row, first)) : (float4)0.0f;
            const float old[4] = {quad.x, quad.y, quad.z, quad.w};
            UNROLL for (int j = 0; j < 4; j++) {
                const float sum = sums[SUM_AT(r, block, j)];
                results[block][r][j] = STORES_QUADS ? completed_with(MATRIX_NAMES, g, M_AND_N(row, first + j), sum, old[j])
                                                    : COMPLETED(g, row, first + j, sum);
            }
        }
    }
    UNROLL for (int block = 0; block < BN / 16; block++) {
        float(*x)[4] = results[block];
        UNROLL for (int at = 0; at < 8; at++) {
            const int r = at / 4, j = at % 4, row = top + r, column = left + 16 * block + j;
            const bool inside = (ROWS % BM == 0 || row < ROWS) && (COLUMNS % BN == 0 || column < COLUMNS);
            if (!inside || !(C_INSIDE(g, M_OF(row, column), N_OF(row, column)))) continue;
            const int to = RESULT_AT(g, row, column);
            if (STORES_QUADS) {
                if (j == 0) OUTPUT4(c, to, ((float4)(x[r][0], x[r][1], x[r][2], x[r][3])));
            } else if (C_ALONG_M != SWAP && C_RUN > 1 && !EPILOGUE) {
                if (r == 0) *(__global float2 *)(c + to) = (float2)(x[0][j], x[1][j]);
            } else {
                OUTPUT(c, to, x[r][j]);
            }
        }
    }
}

__kernel __attribute__((reqd_work_group_size(2 * BM, 1, 1)))
void matrix(__global const float *restrict a, MATRIX_ARGUMENTS, __global uint4 *parts, __global uint *counters,
            __global const uchar *restrict packed, __global const float2 *restrict notes,
            __global const float *restrict row_blocks) {
    __local uchar memory[STAGES * (STAGE_BYTES + 16)] __attribute__((aligned(1024)));
    const uint stages = from_first_lane(LOCAL_ADDRESS(memory)), barriers = stages + STAGES * STAGE_BYTES;
    const uint id = get_local_id(0), warp = from_first_lane(id / 32), lane = id % 32;
    const int own_row = 16 * warp + lane / 4 * 2, own_column = lane % 4 * 4;
    __global const float *rows = PRESPLIT ? row_blocks : SWAP ? b : a;

    Fetched fetched;
    const Job first = job_number(get_group_id(0));
    fetch(&fetched, rows, first.g, first.row + own_row, first.first_step);
    init_ring(barriers, 1);
    if (warp == 0) {
        _Pragma("unroll 1") for (uint count = 0; count < AHEAD; count++) order_step(packed, count, stages, barriers);
    }
    prefetch_step(rows, 1, warp);
    if (warp / 4 == WARPGROUPS - 1) pass_turn(warp / 4);

    Ring ring = {0, 0};
    uint taken = 0;  // steps, through all jobs
    FOR_OWN_JOBS(number) {
        const Job job = job_number(number);
        prefetch_operands(MATRIX_NAMES, job, warp);
        float kept[KEPT];
        UNROLL for (int i = 0; i < KEPT; i++) kept[i] = 0.0f;
        _Pragma("unroll 1") for (int step = 0; step < STEPS; step++) {
            uint high[16], low[16];
            float unscale[2];
            take(&fetched, high, low, unscale, kept);
            // Keeps the compiler from putting any of that off, which would take registers and lengthen the turn.
            UNROLL for (int i = 0; i < 16; i++) asm volatile("" : "+r"(high[i]), "+r"(low[i]));
            asm volatile("" : "+f"(kept[FAINTNESS(0)]), "+f"(kept[FAINTNESS(1)]));
            if (step + 1 < STEPS) {
                fetch(&fetched, rows, job.g, job.row + own_row, job.first_step + step + 1);
            } else {
                const Job next = job_number(min(number + (uint)get_num_groups(0), JOBS - 1u));
                fetch(&fetched, rows, next.g, next.row + own_row, next.first_step);
            }

            const uint stage_at = stages + ring.stage * STAGE_BYTES;
            await_phase(FULL(barriers, ring), ring.parity);
            await_turn(warp / 4);
            float step_sums[BN / 2];
            UNROLL for (int i = 0; i < BN / 2; i++) asm volatile("" : "=f"(step_sums[i]));  // any value will do
            BEGIN_PRODUCTS();
            MULTIPLY(step_sums, low, stage_at, 0, 0, 0);  // the small products go first, and so lose no bits
            UNROLL for (int i = 1; i < 4; i++) MULTIPLY(step_sums, low, stage_at, 0, i, 1);
            UNROLL for (int i = 0; i < 4; i++) MULTIPLY(step_sums, high, stage_at, HALF_BYTES, i, 1);
            UNROLL for (int i = 0; i < 4; i++) MULTIPLY(step_sums, high, stage_at, 0, i, 1);
            COMMIT_PRODUCTS();
            pass_turn(warp / 4);
            if (warp == 0) order_step(packed, taken + AHEAD, stages, barriers);
            prefetch_step(rows, taken + 2, warp);
            taken++;
            sync_warp();
            AWAIT_PRODUCTS(step_sums);
            if (lane == 0) arrive(EMPTY(barriers, ring));
            ring = advanced(ring);
            UNROLL for (int i = 0; i < BN / 2; i++) kept[i] = fma(step_sums[i], unscale[ROW_OF_SUM(i)], kept[i]);
        }
        if (job.row + 16 * (int)warp < ROWS && join_parts(kept, parts, counters, job, warp)) {
            settle(kept, a, b, notes, job.g, job.row + own_row, job.column + own_column);
            deliver(MATRIX_NAMES, kept, job.g, job.row + own_row, job.column + own_column);
        }
    }
    if (warp / 4 == 0) await_turn(0);  // takes the last turn that was passed on
}

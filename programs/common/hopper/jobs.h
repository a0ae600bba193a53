// How the cores for Hopper share out a product (see matrix.h). A job is a BM x BN tile and one of SPLIT parts of
// K, taken in steps of BK. Groups are persistent: each takes every get_num_groups(0)-th job.
// A tile's rows are m and its columns n, or the other way round if SWAP. A warp owns 16 of the rows.
//
// Beside matrix.h's macros, the host says how the tensors lie in memory:
//     A_ALONG_K, B_ALONG_K, C_ALONG_M    which index is the contiguous one
//     A_RUN, B_RUN, C_RUN                how many elements along it form an aligned vector
#pragma once
#include "layers/epilogue.h"

#if ELEMENT_BYTES == 1
#include "products/int8.h"
typedef uint accumulator;
#define SUM_CONSTRAINT "+r"
#else
#include "products/matrix.h"
typedef float accumulator;
#define SUM_CONSTRAINT "+f"

// The value to store for a sum, given the old one at its place or else reading that.
INLINE float completed_with(MATRIX_OPERANDS, int g, int m, int n, float sum, float old) {
    float x = SCALED(sum, g, m, n, LOAD);
    if (READS_C) x += beta * old;
    return ACTIVATED_FLOAT(x);
}

INLINE float completed(MATRIX_OPERANDS, int g, int m, int n, float sum) {
    return completed_with(MATRIX_NAMES, g, m, n, sum, READS_C ? LOAD(c, C_AT(g, m, n)) : 0.0f);
}
#endif
#include "instructions.h"

#define ROWS (SWAP ? N : M)
#define COLUMNS (SWAP ? M : N)
#define M_OF(row, column) (SWAP ? (column) : (row))
#define N_OF(row, column) (SWAP ? (row) : (column))
#define RESULT_AT(g, row, column) C_AT(g, M_OF(row, column), N_OF(row, column))

#define WARPS (BM / 16)
#define TILES_DOWN CEIL_DIV(ROWS, BM)
#define TILES_ACROSS CEIL_DIV(COLUMNS, BN)
#define TILES (MATRICES * TILES_DOWN * TILES_ACROSS)
#define JOBS (TILES * SPLIT)
#define STEPS CEIL_DIV(CEIL_DIV(K, BK), SPLIT)  // in one job
#define ALL_STEPS (STEPS * SPLIT)
#define IN_K(k) (ALL_STEPS * BK == K || (k) < K)
#define BAND 16  // rows of tiles that run together, to share columns in the cache

typedef struct {
    int tile, part, g, row, column, first_step;
} Job;

INLINE Job job_number(uint number) {
    const uint tile = number / SPLIT, part = number % SPLIT, place = tile % (TILES_DOWN * TILES_ACROSS);
    const uint band = place / (BAND * TILES_ACROSS), rest = place % (BAND * TILES_ACROSS);
    const uint last_height = TILES_DOWN % BAND ? TILES_DOWN % BAND : BAND;
    const bool full = band < TILES_DOWN / BAND;
    const uint down = band * BAND + (full ? rest % BAND : rest % last_height);
    const uint across = full ? rest / BAND : rest / last_height;
    const uint g = MATRICES > 1 ? tile / (TILES_DOWN * TILES_ACROSS) : 0;
    const Job job = {tile, part, g, down * BM, across * BN, part * STEPS};
    return job;
}

#define FOR_OWN_JOBS(number) \
    _Pragma("unroll 1") for (uint number = get_group_id(0); number < JOBS; number += get_num_groups(0))

// As `completed`, at a place in a tile. Places past the edge repeat the last ones, and are never stored.
#define COMPLETED(g, row, column, sum) completed(MATRIX_NAMES, g, M_AND_N(row, column), sum)
#define M_AND_N(row, column) M_OF(ROW_WITHIN(row), COLUMN_WITHIN(column)), N_OF(ROW_WITHIN(row), COLUMN_WITHIN(column))
#define ROW_WITHIN(row) (ROWS % BM ? min(row, ROWS - 1) : (row))
#define COLUMN_WITHIN(column) (COLUMNS % BN ? min(column, COLUMNS - 1) : (column))

// A warp asks the cache for what it will read beside its sums, while those are still being multiplied.
INLINE void prefetch_operands(MATRIX_OPERANDS, Job job, int warp) {
    if (SPLIT > 1 || C_ALONG_M != SWAP) return;
    const int lane = get_local_id(0) % 32, row = min(job.row + 16 * warp + lane % 16, ROWS - 1), line = ELEMENT_BYTES == 2 ? 64 : 32;
    UNROLL for (int first = 0; first < BN; first += 2 * line) {
        const int column = min(job.column + min(first + lane / 16 * line, BN - 1), COLUMNS - 1);
        PREFETCH_OPERANDS(c, RESULT_AT(job.g, row, column));
    }
}

// Steps pass through a ring of STAGES buffers in local memory. Each has a `full` barrier, which ends a phase when
// a step has arrived, and an `empty` one, which does when all warps have multiplied it.
typedef struct {
    uint stage, parity;
} Ring;

#define FULL(barriers, ring) ((barriers) + 8 * (ring).stage)
#define EMPTY(barriers, ring) ((barriers) + 8 * (STAGES + (ring).stage))

INLINE Ring advanced(Ring ring) {
    const bool wraps = ring.stage == STAGES - 1;
    const Ring next = {wraps ? 0 : ring.stage + 1, ring.parity ^ wraps};
    return next;
}

// The whole group calls this. One work-item does the work, since the instruction takes only one address at a time.
INLINE void init_ring(uint barriers, uint fillers) {
    if (get_local_id(0) == 0) {
        UNROLL for (uint stage = 0; stage < STAGES; stage++) {
            const Ring ring = {stage, 0};
            init_barrier(FULL(barriers, ring), fillers);
            init_barrier(EMPTY(barriers, ring), WARPS);
        }
        publish_local_writes();
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

#if SPLIT > 1
// Runs once, ahead. Every later run leaves the counters at zero again.
__kernel void clear_counters(__global uint *counters) {
    if (get_global_id(0) < TILES * WARPS) counters[get_global_id(0)] = 0;
}

// Each warp leaves its sums in parts[tile][warp][part][KEPT / 4][lane] and counts itself in. The last of the
// SPLIT warps to do so gets the totals and `true`. No warp waits, and the order of the additions is fixed.
INLINE bool join_parts(accumulator *sums, __global uint4 *parts, __global uint *counters, Job job, int warp) {
    const uint lane = get_local_id(0) % 32, team = job.tile * WARPS + warp;
    parts += (size_t)team * (SPLIT * KEPT / 4 * 32) + lane;
    UNROLL for (int i = 0; i < KEPT; i += 4) {
        const uint4 four = {as_uint(sums[i]), as_uint(sums[i + 1]), as_uint(sums[i + 2]), as_uint(sums[i + 3])};
        parts[(job.part * KEPT + i) / 4 * 32] = four;
    }
    sync_warp();
    uint earlier = 0;
    if (lane == 0) {  // the count wraps to zero at the last warp
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(earlier) : "l"(counters + team), "n"(SPLIT - 1) : "memory");
    }
    sync_warp();
    if (from_first_lane(earlier) != SPLIT - 1) return false;

    UNROLL for (int i = 0; i < KEPT; i++) sums[i] = 0;
    _Pragma("unroll 4") for (int part = 0; part < SPLIT; part++) {
        UNROLL for (int i = 0; i < KEPT; i += 4) {
            accumulator x = 0, y = 0, z = 0, w = 0;
            asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
                         : SUM_CONSTRAINT(x), SUM_CONSTRAINT(y), SUM_CONSTRAINT(z), SUM_CONSTRAINT(w)
                         : "l"(parts + (part * KEPT + i) / 4 * 32));
            sums[i] += x;
            sums[i + 1] += y;
            sums[i + 2] += z;
            sums[i + 3] += w;
        }
    }
    return true;
}
#else
#define join_parts(sums, parts, counters, job, warp) true
#endif

// float16 on Hopper, with the weights decoded in registers on their way into wgmma (see hopper/jobs.h).
// A tile's BM rows are one strip of the weights, and its BN columns are rows of x. A step is 64 k.
// Local memory holds a ring of STAGES steps and then its barriers. A stage holds x in swizzled lines, and then the
// step's levels, factors and steps. One producer warp orders x, and another the weights.
// Factors and steps lie as in packed.h, but the levels lie as wgmma takes them, in words of two slots:
//     levels[strip][step][Q_BITS][2 * BM work-items]
// A work-item has two adjacent columns of y. Its level i is in column i % 2, at k = i / 2 * 8 + lane % 4 * 2 + slot.
#define KEPT (BN / 2)
#define Q_SLOTS 2
#include "products/dense.h"
#include "hopper/jobs.h"
#include "halves.h"

#define LEVELS_BYTES (BM * BK * Q_BITS / 8)
#define FACTORS_BYTES (BM * CEIL_DIV(BK, Q_BLOCK) * Q_FACTORS * 2)
#define STEPS_BYTES (BM * BK / Q_GROUP * Q_STEPS)
#define LEVELS_START (BN * 128)
#define FACTORS_START (LEVELS_START + LEVELS_BYTES)
#define STEPS_START (FACTORS_START + FACTORS_BYTES)
#define STAGE_BYTES (CEIL_DIV(STEPS_START + STEPS_BYTES, 1024) * 1024)
#define BOX_LINES MIN(BN, CEIL_DIV(M, 8) * 8)  // what the other lines hold reaches only sums that are not stored

// A work-item makes one word.
__kernel void repack_fragments(Q_STORED(restrict), Q_PACKED(restrict, )) {
    const int id = get_global_id(0), owner = id % (2 * BM), index = id / (2 * BM) % Q_BITS, step = id / (2 * BM * Q_BITS);
    const int n = step / ALL_STEPS * BM + owner / 4 * 2, k = step % ALL_STEPS * BK + owner % 4 * 2;
    Q_PACK(word, index, stored_level(Q_STORED_NAMES, min(n + i % 2, N - 1), k + i / 2 * 8 + slot))
    levels[id] = word;
}

INLINE void order_x(__global const uchar *map, Job job, uint k, uint stage_at, uint full) {
    arrive_expecting(full, BOX_LINES * 128);
    copy_box_in(stage_at, map, 2 * k, job.column, 0, full);
}

INLINE void order_weights(Q_PACKED(, const), Job job, uint k, uint stage_at, uint full) {
    Q_GO_TO((uint)job.row)
    arrive_expecting(full, LEVELS_BYTES + FACTORS_BYTES + STEPS_BYTES);
    copy_in(stage_at + LEVELS_START, Q_WORDS_FOR(k, 0), LEVELS_BYTES, full);
    copy_in(stage_at + FACTORS_START, Q_FACTORS_FOR(k, 0), FACTORS_BYTES, full);
    if (Q_STEPS) copy_in(stage_at + STEPS_START, Q_STEPS_FOR(k, 0), STEPS_BYTES, full);
}

// Returns the weights of two levels, as halves.
INLINE uint two_weights(uint levels, int place, float zero, float scale, float offset) {
    uint pair = q_two_levels(levels, place, zero);
#if Q_HAS_MINIMA
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(two_halves(scale, scale)), "r"(two_halves(offset, offset)));
#else
    asm("mul.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(two_halves(scale, scale)));
#endif
    return pair;
}

#define WORD(index) words[(index) * (2 * BM)]
#define FACTOR(which) q_half(factors[(k / Q_BLOCK * Q_FACTORS + (which)) * (BM / 2)], i % 2)
#define STEP(which) (as_float(steps[(k / Q_GROUP * Q_STEPS + (which)) * (BM / 2)] >> i % 2 * 8 & 0xFFu | 0x4B000000u) - 0x1p23f)

// Decodes a work-item's 16 pairs of weights. The compiler works out each group's scale and offset only once.
INLINE void decode(uint *weights, __local const uchar *stage) {
    __local const uint *words = (__local const uint *)(stage + LEVELS_START) + get_local_id(0);
    __local const uint *factors = (__local const uint *)(stage + FACTORS_START) + get_local_id(0) / 4;
    __local const ushort *steps = (__local const ushort *)(stage + STEPS_START) + get_local_id(0) / 4;
    UNROLL for (int i = 0; i < 16; i++) {
        const int k = i / 2 * 8, bit = i * Q_BITS;
        const float scale = Q_SCALE(FACTOR, STEP), offset = Q_OFFSET(scale, FACTOR, STEP);
        const bool in_one_byte = 8 % Q_BITS == 0;  // then it needs no shift of its own
        const uint levels = in_one_byte ? WORD(bit / 16) >> (bit & 8) : Q_UNPACK(WORD, i);
        weights[i] = two_weights(levels, in_one_byte ? bit % 8 : 0, Q_ZERO(STEP), scale, offset);
    }
}

// Decodes the next step while the last is still being multiplied, and then gives the last one's stage back.
INLINE void take_step(float *sums, Ring *ring, Ring *last, __local const uchar *memory, uint stages, bool first) {
    const uint barriers = stages + STAGES * STAGE_BYTES;
    uint weights[16];
    await_phase(FULL(barriers, *ring), ring->parity);
    decode(weights, memory + ring->stage * STAGE_BYTES);
    UNROLL for (int i = 0; i < 16; i++) asm volatile("" : "+r"(weights[i]));  // all of that comes before the fence
    BEGIN_PRODUCTS();
    UNROLL for (int i = 0; i < 16; i += 4) {
        asm volatile(WGMMA("k16.f32.f16.f16") "{%[a0], %[a1], %[a2], %[a3]}, %[x], 1, 1, 1, 0;\n"
                     : SUMS(sums)
                     : [a0] "r"(weights[i]), [a1] "r"(weights[i + 1]), [a2] "r"(weights[i + 2]), [a3] "r"(weights[i + 3]),
                       [x] "l"(descriptor(stages + ring->stage * STAGE_BYTES, 8 * i, true)));
    }
    COMMIT_PRODUCTS();
    AWAIT_EARLIER_PRODUCTS();
    if (!first && get_local_id(0) % 32 == 0) arrive(EMPTY(barriers, *last));
    *last = *ring;
    *ring = advanced(*ring);
}

// Stores a warp's 16 columns of y, from n0 on. Eight lanes fill 32 bytes of a row.
INLINE void deliver(Q_TARGET, const float *sums, int m0, int n0) {
    const int lane = get_local_id(0) % 32, n = n0 + lane / 4 * 2;
    UNROLL for (int i = 0; i < BN / 4; i++) {
        const int m = m0 + i / 2 * 8 + lane % 4 * 2 + i % 2, at = i / 2 * 4 + i % 2;
        if ((M % BN != 0 && m >= M) || (N % 16 != 0 && n >= N)) continue;
#if FINISHES_IN_PLACE
        q_finish_pair(Q_TARGET_NAMES, m, n, (float2)(sums[at], sums[at + 2]));
#else
        if (N % 2 == 0 && !EPILOGUE && !FLOAT_SUMS) {
            *(__global uint *)(y + m * N + n) = two_halves(sums[at], sums[at + 2]);
        } else {
            OUTPUT(y, m * N + n, sums[at]);
            if (n + 1 < N) OUTPUT(y, m * N + n + 1, sums[at + 2]);
        }
#endif
    }
}

__kernel __attribute__((reqd_work_group_size(2 * BM + 64, 1, 1)))
void fused(__global const half *restrict x, Q_PACKED(restrict, const), Q_RESULTS(restrict), __global uint4 *parts,
           __global uint *counters, __global uchar *maps) {
    __local uchar memory[STAGES * (STAGE_BYTES + 16)] __attribute__((aligned(1024)));
    const uint stages = from_first_lane(LOCAL_ADDRESS(memory)), barriers = stages + STAGES * STAGE_BYTES;
    const uint warp = from_first_lane(get_local_id(0) / 32), lane = get_local_id(0) % 32;
    init_ring(barriers, 2);
    if (warp >= WARPS) {
        // Each group has a map of x, which is drafted where x will first arrive.
        maps += get_group_id(0) * MAP_BYTES;
        if (warp == WARPS) update_map(maps, stages, x, 2 * K, M, 1, BOX_LINES);
        if (lane > 0) return;
        Ring ring = {0, 1};
        FOR_OWN_JOBS(number) {
            const Job job = job_number(number);
            UNROLL_BY(1) for (uint step = job.first_step; step < job.first_step + STEPS; step++) {
                const uint stage_at = stages + ring.stage * STAGE_BYTES;
                await_phase(EMPTY(barriers, ring), ring.parity);
                if (warp == WARPS) order_x(maps, job, step * BK, stage_at, FULL(barriers, ring));
                else order_weights(Q_PACKED_NAMES, job, step * BK, stage_at, FULL(barriers, ring));
                ring = advanced(ring);
            }
        }
        return;
    }

    Q_FACTOR_ALONE
    Ring ring = {0, 0}, last = ring;
    FOR_OWN_JOBS(number) {
        float sums[KEPT];
        UNROLL for (int i = 0; i < KEPT; i++) sums[i] = 0.0f;
        // Steps go in pairs, since the registers that wgmma is still reading cannot take the next weights.
        UNROLL_BY(1) for (int pair = 0; pair < STEPS / 2; pair++) {
            take_step(sums, &ring, &last, memory, stages, pair == 0);
            take_step(sums, &ring, &last, memory, stages, false);
        }
        if (STEPS % 2) take_step(sums, &ring, &last, memory, stages, STEPS == 1);
        AWAIT_PRODUCTS(sums);
        if (lane == 0) arrive(EMPTY(barriers, last));

        const Job job = job_number(number);
        const int n0 = job.row + 16 * warp;
        if (n0 < N && join_parts(sums, parts, counters, job, warp)) deliver(Q_TARGET_NAMES, sums, job.column, n0);
    }
}

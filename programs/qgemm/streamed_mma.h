// streamed.cl's products of 4-bit levels and float16, on the matrix units, which give each work-item its own sums.
// Factors and steps lie as in packed.h, but the levels lie as a warp loads them, in whole runs:
//     levels[strip][run][4 words][32 lanes][4 columns]
//
// mma.sync multiplies 16 x 16 by 16 x 8. Lane 4 * q + p brings four terms of rows q and q + 8 on the left, and the same
// terms of column q on the right. It gets those rows' sums for columns 2 * p and 2 * p + 1. So let p be its part. Those
// two columns hold the x of that part's two sides, of 16 k each, in that part's terms, and zeros in the other terms.
#pragma once

#define PART (LANE % 4)
#define QUAD (LANE / 4)
#define SUBTRACTS_ZERO (!Q_HAS_MINIMA && !Q_STEPS)  // which costs nothing where it is always level 8

// Q_GO_TO has moved `levels` by the quad, and by strips without their padding.
#define RUNS CEIL_DIV(K, RUN)
#define OWN_WORDS(run, k, index) \
    (Q_WORDS_FOR((run) + (uint)get_group_id(0) * (RUNS * RUN - K), 0) + 4 * (LANE - QUAD) + (index) * 128)

// A work-item makes one word.
__kernel void repack_runs(Q_STORED(restrict), Q_PACKED(restrict, )) {
    const int id = get_global_id(0), part = id / 4 % 4, quad = id / 16 % 8, index = id / 128 % 4, run = id / 512;
    const int n = min(run / RUNS * STRIP + 4 * quad + id % 4, N - 1), k = min(run % RUNS * RUN + 32 * part, K - 32);
    Q_PACK(word, index, stored_level(Q_STORED_NAMES, n, k + i * Q_SLOTS + slot))
    levels[id] = word;
}

// One side of the part, or zeros.
typedef uint8 Activations;

INLINE void fetch_activations(Activations *to, __global const half *part) {
    __global const half *side = part + QUAD % 2 * 16;
    if (QUAD / 2 == PART) *to = (uint8)(load_16_bytes(side), load_16_bytes(side + 8));
}

INLINE float4 multiply_add(uint4 left, uint2 right, float4 sums) {
    float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y));
    return (float4)(x, y, z, w);
}

// Returns four levels of each of two columns, from their two low bytes, as the left operand.
INLINE uint4 levels_as_halves(uint2 words) {
    const float zero = SUBTRACTS_ZERO ? 8.0f : 0.0f;
    return (uint4)(q_two_levels(words.x, 0, zero), q_two_levels(words.y, 0, zero),
                   q_two_levels(words.x, 4, zero), q_two_levels(words.y, 4, zero));
}

INLINE void multiply_levels(Sums *sums, const uint4 *words, Activations x, __local float4 *passed) {
    const uint2 fours[4] = {x.s01, x.s23, x.s45, x.s67};
    float4 totals = 0.0f, products[2];
    UNROLL for (int i = 0; i < 4; i++) totals = multiply_add((uint4)two_halves(1.0f, 1.0f), fours[i], totals);

    // The levels of each side meet the x of both sides, and only the sums with their own are kept.
    UNROLL for (int side = 0; side < 2; side++) {
        float8 both = 0.0f;
        UNROLL for (int i = 0; i < 4; i++) {
            const uint4 shifted = words[2 * side + i / 2] >> i % 2 * 8;
            both.lo = multiply_add(levels_as_halves(shifted.lo), fours[i], both.lo);
            both.hi = multiply_add(levels_as_halves(shifted.hi), fours[i], both.hi);
        }
        products[side] = side ? both.odd : both.even;
    }
    FOR_OWN_GROUPS {
        sums[group].products = OWN_GROUPS == 2 ? products[group] : products[0] + products[1];
        sums[group].total = OWN_GROUPS == 2 ? q_lane(totals, group) : totals.x + totals.y;
    }
}

// The weights as the user stores them: N rows of Q_BLOCKS blocks. formats.py gives the Q_ and IS_ defines.
// A weight is scale * level + offset. Its group's scale and offset come from its block's factors and the group's steps.
#pragma once
#include "element.h"

#define Q_PLAIN (Q_BITS == 0)  // each weight is a factor
#define Q_BLOCKS (K / Q_BLOCK)
#define Q_GROUPS (K / Q_GROUP)
#define Q_STORED(kind) __global const uchar *kind w, __global const real *kind scales, __global const uchar *kind zero_points
#define Q_STORED_NAMES w, scales, zero_points
#define Q_BLOCK_OF(n, k) (w + ((n) * Q_BLOCKS + (k) / Q_BLOCK) * Q_BLOCK_BYTES)

// For floats or vectors. `factor(i)` and `step(i)` read the block's and the group's.
// A format has either minima, which are its offsets, or a level that stands for zero.
#if IS_Q2_K || IS_Q4_K || IS_Q5_K
#define Q_SCALE(factor, step) (factor(0) * step(0))
#elif IS_Q3_K || IS_Q6_K || IS_IQ4_XS
#define Q_SCALE(factor, step) (factor(0) * (step(0) - 128.0f))
#else
#define Q_SCALE(factor, step) (Q_PLAIN ? 1.0f : factor(0))
#endif
#if Q_HAS_MINIMA
#define Q_ZERO(step) 0.0f
#define Q_OFFSET(scale, factor, step) (Q_STEPS ? -factor(1) * step(1) : factor(1))
#else
#define Q_ZERO(step) (IS_NBITS && Q_STEPS ? step(0) : (float)((1 << Q_BITS) / 2))
#define Q_OFFSET(scale, factor, step) (-Q_ZERO(step) * (scale))
#endif

// Field i of bytes that are packed in runs: a run's lowest fields come first, and then its next ones.
INLINE uint q_field(__global const uchar *bytes, uint bits, uint run, uint i) {
    const uint fields = 8 / bits;
    return bytes[i / (run * fields) * run + i % run] >> (i / run % fields * bits) & ((1 << bits) - 1);
}

// Returns the level that a nibble of IQ4_NL or IQ4_XS stands for. Each word holds four of them.
INLINE uint iq4_level(uint nibble) {
    const uint four = nibble < 4 ? 0x3F2D1801 : nibble < 8 ? 0x766A5D4F : nibble < 12 ? 0xA6998D81 : 0xF1D9C5B5;
    return four >> nibble % 4 * 8 & 0xFF;
}

INLINE uint stored_level(Q_STORED(), uint n, uint k) {
    __global const uchar *block = Q_BLOCK_OF(n, k);
    const uint i = k % Q_BLOCK;
    if (IS_Q4_0) return q_field(block + 2, 4, 16, i);
    if (IS_Q4_1) return q_field(block + 4, 4, 16, i);
    if (IS_Q5_0) return q_field(block + 6, 4, 16, i) | q_field(block + 2, 1, 1, i) << 4;
    if (IS_Q5_1) return q_field(block + 8, 4, 16, i) | q_field(block + 4, 1, 1, i) << 4;
    if (IS_Q8_0) return block[2 + i] ^ 128;
    if (IS_Q4_K) return q_field(block + 16, 4, 32, i);
    if (IS_Q5_K) return q_field(block + 48, 4, 32, i) | q_field(block + 16, 1, 32, i) << 4;
    if (IS_Q6_K) return q_field(block, 4, 64, i) | q_field(block + 128, 2, 32, i) << 4;
    if (IS_Q2_K) return q_field(block + 16, 2, 32, i);
    if (IS_Q3_K) return (q_field(block + 32, 2, 32, i) | q_field(block, 1, 32, i) << 2) + 4;
    if (IS_IQ4_NL || IS_IQ4_XS) return iq4_level(q_field(block + (IS_IQ4_NL ? 2 : 8), 4, 16, i));
    return q_field(block, Q_BITS == 4 ? 4 : 8, 1, i);
}

// Where factor `which` of a block lies, for the formats whose factors are halves.
#define Q_HALF_AT(n, k, which) ((__global const half *)(Q_BLOCK_OF(n, k) + Q_FACTORS_AT) + (which))

// A factor that steps multiply is often a subnormal half, which a phone's vload_half may flush. So its bits are widened.
#define Q_WIDENS_BITS (Q_STEPS && !IS_NBITS && !HALVES_AS_WORDS)
INLINE float4 q_widen(uint4 bits) {
    const uint4 shifted = (bits & 0x7FFFu) << 13;
    const float4 normal = as_float4(shifted + (112u << 23));
    const float4 subnormal = as_float4(shifted + (113u << 23)) - 0x1p-14f;
    return as_float4(as_uint4(shifted < (1u << 23) ? subnormal : normal) | (bits & 0x8000u) << 16);
}

INLINE float stored_factor(Q_STORED(), int n, int k, int which) {
    if (IS_F32) return ((__global const float *)Q_BLOCK_OF(n, k))[which];
    if (IS_BF16) return as_float((uint)*(__global const ushort *)Q_HALF_AT(n, k, which) << 16);
    if (Q_WIDENS_BITS) return q_widen((uint4)(*(__global const ushort *)Q_HALF_AT(n, k, which))).x;
    return IS_NBITS ? LOAD(scales, n * Q_BLOCKS + k / Q_BLOCK) : vload_half(0, Q_HALF_AT(n, k, which));
}

// Signed steps are given plus 128.
INLINE uint stored_step(Q_STORED(), int n, int k, int which) {
    __global const uchar *block = Q_BLOCK_OF(n, k);
    const int group = k % Q_BLOCK / Q_GROUP;
    if (IS_Q6_K) return block[192 + group] ^ 128;
    if (IS_Q2_K) return block[group] >> 4 * which & 15;
    if (IS_Q3_K) return (q_field(block + 96, 4, 8, group) | q_field(block + 104, 2, 4, group) << 4) + 96;
    if (IS_IQ4_XS) return (q_field(block + 4, 4, 1, group) | q_field(block + 2, 2, 1, group) << 4) + 96;
    if (IS_NBITS) return q_field(zero_points + n * CEIL_DIV(Q_BLOCKS * Q_BITS, 8), Q_BITS == 4 ? 4 : 8, 1, k / Q_BLOCK);
    const uint first = block[4 + 4 * which + group % 4];
    return group < 4 ? first & 63 : q_field(block + 12, 4, 4, 4 * which + group % 4) | first >> 6 << 4;
}

#define STORED_FACTOR(which) stored_factor(Q_STORED_NAMES, n, k, which)
#define STORED_STEP(which) (float)stored_step(Q_STORED_NAMES, n, k, which)

// Returns the scale and the offset of the group that holds weight k of row n.
INLINE float2 stored_scales(Q_STORED(), int n, int k) {
    const float scale = Q_SCALE(STORED_FACTOR, STORED_STEP);
    return (float2)(scale, Q_OFFSET(scale, STORED_FACTOR, STORED_STEP));
}

INLINE float stored_weight(Q_STORED(), int n, int k, float2 of_group) {
    return Q_PLAIN ? STORED_FACTOR(k % Q_BLOCK) : of_group.x * stored_level(Q_STORED_NAMES, n, k) + of_group.y;
}

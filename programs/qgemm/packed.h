// The weights as they are repacked ahead, in about as many bytes, so that a vector's lanes are neighbouring columns of y.
// A strip of STRIP columns lies together in each of three arrays:
//     levels[strip][group][Q_WORDS][STRIP]
//     factors[strip][block][Q_FACTORS][STRIP]
//     steps[strip][group][Q_STEPS][STRIP]
// A word of levels has Q_SLOTS equal slots. A group's levels are dealt to the slots in turn, and each slot holds its own
// as a stream of bits, the lowest first, which goes on in the same slot of the next word.
// Columns past N repeat the last one.
#pragma once
#include "stored.h"
#include "finish.h"

#ifndef Q_SLOTS
#define Q_SLOTS 1
#endif
#define Q_SLOT_BITS (32 / Q_SLOTS)
#define Q_IN_EACH_SLOT(bits) ((bits) * (0xFFFFFFFFu / (0xFFFFFFFFu >> (32 - Q_SLOT_BITS))))
#define Q_WORDS (Q_GROUP * Q_BITS / 32)
#define Q_CHUNK (Q_PLAIN ? Q_GROUP : Q_BITS == 5 ? 32 : Q_BITS == 2 || Q_BITS == 6 ? 16 : 8)  // levels that fill whole words
#define Q_STRIPS CEIL_DIV(N, STRIP)
#define Q_FLOAT_FACTORS (IS_F32 || (IS_NBITS && !CK_FLOAT16))
#if Q_FLOAT_FACTORS
typedef float q_factor;
#else
typedef ushort q_factor;  // the bits of a half
#endif
typedef PASTE(uint, VW) q_words;
typedef PASTE(uchar, VW) q_bytes;

#define Q_PACKED(kind, access) \
    __global access uint *kind levels, __global access q_factor *kind factors, __global access uchar *kind steps
#define Q_PACKED_NAMES levels, factors, steps

// Where column n starts in an array with this many rows in a strip, and then in each of the three.
#define Q_COLUMN_AT(n, rows) ((n) / STRIP * ((rows) * STRIP) + (n) % STRIP)
#define Q_GO_TO(n)                                   \
    levels += Q_COLUMN_AT(n, Q_GROUPS * Q_WORDS);    \
    factors += Q_COLUMN_AT(n, Q_BLOCKS * Q_FACTORS); \
    steps += Q_COLUMN_AT(n, Q_GROUPS * Q_STEPS);

// Goes through one of ALL_BANDS even shares of the strips.
#define FOR_STRIPS(strip, band) \
    for (int strip = (long)(band) * Q_STRIPS / ALL_BANDS; strip < (long)((band) + 1) * Q_STRIPS / ALL_BANDS; strip++)

// Makes word `index` of some streams. `level` is an expression for level `i` of the stream in `slot`.
#define Q_PACK(word, index, level)                                                                        \
    uint word = 0;                                                                                        \
    UNROLL_BY(1) for (int slot = 0, start = (index) * Q_SLOT_BITS; slot < Q_SLOTS; slot++) {              \
        UNROLL_BY(1) for (int i = start / max(Q_BITS, 1); i * Q_BITS < start + Q_SLOT_BITS; i++) {        \
            const uint bits = level, at = i * Q_BITS;                                                     \
            const uint placed = at < start ? bits >> (start - at) : bits << (at - start);                 \
            word |= (placed & 0xFFFFFFFFu >> (32 - Q_SLOT_BITS)) << slot * Q_SLOT_BITS;                   \
        }                                                                                                 \
    }

// Gives level i of each of several slots, at the slot's lowest bit. `word(index)` reads the streams.
#define Q_UNPACK(word, i) Q_UNPACK_AT(word, (i) * Q_BITS / Q_SLOT_BITS, (i) * Q_BITS % Q_SLOT_BITS)
#define Q_UNPACK_AT(word, index, bit)                                                                    \
    ((bit) + Q_BITS <= Q_SLOT_BITS ? word(index) >> (bit) & Q_MASK(0, Q_BITS)                            \
                                   : (word(index) >> (bit) & Q_MASK(0, Q_SLOT_BITS - (bit))) |           \
                                     (word((index) + 1) << (Q_SLOT_BITS - (bit)) & Q_MASK(Q_SLOT_BITS - (bit), Q_BITS)))
#define Q_MASK(from, to) Q_IN_EACH_SLOT((1u << (to)) - (1u << (from)))

// In both kernels, a work-item repacks one group of one column.
#define Q_OWN_GROUP                                                                             \
    const int id = get_global_id(0), group = id / STRIP % Q_GROUPS, k0 = group * Q_GROUP;       \
    const int column = id / (STRIP * Q_GROUPS) * STRIP + id % STRIP, n = min(column, N - 1);    \
    if (column >= Q_STRIPS * STRIP) return;                                                     \
    Q_GO_TO(column)

__kernel void repack_levels(Q_STORED(restrict), Q_PACKED(restrict, )) {
    Q_OWN_GROUP
#if !Q_PLAIN  // unrolled, so that each level's place in the block and in the words is a constant
    uint words[Q_WORDS + 1] = {0};
    UNROLL for (int at = 0; at < Q_GROUP; at++) {
        const uint level = stored_level(Q_STORED_NAMES, n, k0 + at), slot = at % Q_SLOTS * Q_SLOT_BITS;
        const uint index = at / Q_SLOTS * Q_BITS / Q_SLOT_BITS, bit = at / Q_SLOTS * Q_BITS % Q_SLOT_BITS;
        words[index] |= (level << bit & 0xFFFFFFFFu >> (32 - Q_SLOT_BITS)) << slot;
        if (bit + Q_BITS > Q_SLOT_BITS) words[index + 1] |= level >> (Q_SLOT_BITS - bit) << slot;
    }
    UNROLL for (int index = 0; index < Q_WORDS; index++) levels[(group * Q_WORDS + index) * STRIP] = words[index];
#endif
}

__kernel void repack_scales(Q_STORED(restrict), Q_PACKED(restrict, )) {
    Q_OWN_GROUP
    for (int which = 0; which < Q_FACTORS && k0 % Q_BLOCK == 0; which++) {
        __global const q_factor *stored = (__global const q_factor *)Q_HALF_AT(n, k0, 0) + which;
        if (IS_NBITS) stored = (__global const q_factor *)(scales + n * Q_BLOCKS + k0 / Q_BLOCK);
        factors[(k0 / Q_BLOCK * Q_FACTORS + which) * STRIP] = *stored;
    }
    for (int which = 0; which < Q_STEPS; which++)
        steps[(group * Q_STEPS + which) * STRIP] = stored_step(Q_STORED_NAMES, n, k0, which);
}

// The rest reads VW columns, with pointers that Q_GO_TO has moved.
#if Q_FLOAT_FACTORS
#define Q_LOAD_FACTORS(p) (*(__global const floatv *)(p))
#elif IS_BF16 && VW == 4
#define Q_LOAD_FACTORS(p) as_float4(convert_uint4(*(__global const ushort4 *)(p)) << 16)
#elif IS_BF16
#define Q_LOAD_FACTORS(p) __builtin_astype(__builtin_convertvector(*(__global const PASTE(ushort, VW) *)(p), q_words) << 16, floatv)
#elif Q_WIDENS_BITS && VW == 4
#define Q_LOAD_FACTORS(p) q_widen(convert_uint4(*(__global const ushort4 *)(p)))
#elif VW == 4 && CK_FLOAT16
#define Q_LOAD_FACTORS(p) LOAD4((__global const half *)(p), 0)
#elif F16C && VW == 8
#define Q_LOAD_FACTORS(p) WIDEN8(*(__global const short8 *)(p))
#elif F16C && VW == 16
#define Q_LOAD_FACTORS(p) (float16)(WIDEN8(((__global const short8 *)(p))[0]), WIDEN8(((__global const short8 *)(p))[1]))
#elif VW == 16  // PoCL 3.0's compiler dies on calls that pass 16 floats
#define Q_LOAD_FACTORS(p) (float16)(vloada_half8(0, (__global const half *)(p)), vloada_half8(1, (__global const half *)(p)))
#else
#define Q_LOAD_FACTORS(p) PASTE(vloada_half, VW)(0, (__global const half *)(p))
#endif

// Turns integers below 2^23 into floats. GPUs convert slowly, so there they are put into the mantissa of 2^23.
#if defined(__x86_64__) || defined(__aarch64__)
#define Q_TO_FLOATS(integers) __builtin_convertvector(__builtin_convertvector(integers, intv), floatv)
#elif VW == 4
#define Q_TO_FLOATS(integers) (as_float4(convert_uint4(integers) | 0x4B000000u) - 0x1p23f)
#else
#define Q_TO_FLOATS(integers) PASTE(convert_float, VW)(integers)
#endif

// These read at `k`, which for Q_WORD starts a chunk.
#define Q_FACTORS_FOR(k, which) (factors + ((k) / Q_BLOCK * Q_FACTORS + (which)) * STRIP)
#define Q_STEPS_FOR(k, which) (steps + ((k) / Q_GROUP * Q_STEPS + (which)) * STRIP)
#define Q_WORDS_FOR(k, index) (levels + ((k) / Q_CHUNK * (Q_CHUNK * Q_BITS / 32) + (index)) * STRIP)
#define Q_FACTOR(which) Q_LOAD_FACTORS(Q_FACTORS_FOR(k, which))
#define Q_STEP(which) Q_TO_FLOATS(*(__global const q_bytes *)Q_STEPS_FOR(k, which))
#define Q_WORD(index) (*(__global const q_words *)Q_WORDS_FOR(k, index))

// Gives the scales and offsets of the group that starts at k.
INLINE void q_scales(floatv *scale, floatv *offset, Q_PACKED(, const), uint k) {
    *scale = Q_SCALE(Q_FACTOR, Q_STEP);
    *offset = Q_OFFSET(*scale, Q_FACTOR, Q_STEP);
}

// Asks an x86 CPU to bring a later group than k's into its nearest cache. That may be in the next strip, or in none.
INLINE void q_prefetch(Q_PACKED(, const), size_t k) {
#ifdef __x86_64__
    k += 8 * Q_GROUP;
    UNROLL for (int at = 0; at < Q_WORDS * STRIP; at += 16) __builtin_prefetch((const void *)(size_t)(Q_WORDS_FOR(k, 0) + at));
    UNROLL for (int at = 0; at < Q_FACTORS * STRIP; at += 64 / sizeof(q_factor))
        __builtin_prefetch((const void *)(size_t)(Q_FACTORS_FOR(k, 0) + at));
#endif
}

// Level i of a chunk starts at this bit of a half word.
#define Q_PLACE(i) ((i) * Q_BITS % 16)
// What undoes that place.
#define Q_UNIT(i) as_float((127 - Q_PLACE(i)) << 23)

// Sets `level` to level i of a single stream, times 2^Q_PLACE(i). Leaving it in its place saves a shift. Its rest may be
// in the next word, and joining the two by shifts would give an instruction that Oclgrind lacks.
#define Q_LEVEL(level, word, i, to_floats)                                                         \
    {                                                                                              \
        const uint bit = (i) * Q_BITS, mask = ((1u << Q_BITS) - 1) << Q_PLACE(i);                  \
        level = to_floats(word(bit / 32) >> (bit & 16) & mask);                                    \
        if (bit % 32 + Q_BITS > 32) level += 0x1p16f * to_floats(word(bit / 32 + 1) & mask >> 16); \
    }

// The same for the chunk that starts at k.
INLINE void q_level(floatv *level, Q_PACKED(, const), uint k, int i) {
#if Q_PLAIN
    *level = Q_FACTOR(i);
#else
    Q_LEVEL(*level, Q_WORD, i, Q_TO_FLOATS)
#endif
}

// Runs `body` with the `weight` of each `k` in the group that starts at k0.
#define Q_FOR_WEIGHTS(k0, body)                                                                \
    {                                                                                          \
        floatv scale, offset;                                                                  \
        q_scales(&scale, &offset, Q_PACKED_NAMES, k0);                                         \
        UNROLL_BY(Q_UNROLLED) for (int chunk = 0; chunk < Q_GROUP; chunk += Q_CHUNK) {         \
            UNROLL for (int at = 0; at < Q_CHUNK; at++) {                                      \
                const int k = (k0) + chunk + at;                                               \
                floatv weight;                                                                 \
                q_level(&weight, Q_PACKED_NAMES, (k0) + chunk, at);                            \
                if (!Q_PLAIN) weight = weight * (scale * Q_UNIT(at)) + offset;                  \
                body                                                                           \
            }                                                                                  \
        }                                                                                      \
    }

INLINE float q_lane(float4 quad, int i) { return i == 0 ? quad.x : i == 1 ? quad.y : i == 2 ? quad.z : quad.w; }

// Takes the sums of row m from column n on, as far as they exist.
INLINE void q_finish(Q_TARGET, int m, int n, const floatv *sums) {
#if !FINISHES_IN_PLACE && VW == 4
    if (N % 4 == 0 && n < N) OUTPUT4(y, m * N + n, *sums);
    UNROLL for (int i = 0; N % 4 && i < 4; i++)
        if (n + i < N) OUTPUT(y, m * N + n + i, q_lane(*sums, i));
#elif !FINISHES_IN_PLACE
    if (n + VW <= N) {
        OUTPUTV_ANY(y, m * N + n, *sums);
    } else {
        const Lanes split = {*sums};
        for (int i = 0; n + i < N; i++) OUTPUT(y, m * N + n + i, split.lane[i]);
    }
#elif VW == 4
    q_finish_pair(Q_TARGET_NAMES, m, n, (*sums).lo);
    q_finish_pair(Q_TARGET_NAMES, m, n + 2, (*sums).hi);
#elif GATE && !BIAS  // a CPU takes the exponentials of a whole vector at once
    const floatv scaled = ROW_FACTOR(m) * *sums;
    Lanes gated;
    gated.all.lo = Q_GATED(scaled.even, scaled.odd);
    for (int i = 0; i < VW / 2 && n + 2 * i < N; i++) STORE(y, m * (N / 2) + n / 2 + i, gated.lane[i]);
#else
    const Lanes split = {*sums};
    for (int i = 0; i < VW; i += 2) q_finish_pair(Q_TARGET_NAMES, m, n + i, (float2)(split.lane[i], split.lane[i + 1]));
#endif
}

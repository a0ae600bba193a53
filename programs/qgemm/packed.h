// The weights as they are repacked ahead, in about as many bytes, so that a vector's lanes are neighbouring columns of y.
// A strip of STRIP columns lies together in each of three arrays:
//     levels[strip][chunk][Q_WORDS][STRIP]      a chunk's Q_CHUNK levels as one stream of bits, the lowest first
//     factors[strip][block][Q_FACTORS][STRIP]
//     steps[strip][group][Q_STEPS][STRIP]
// Columns past N repeat the last one.
#pragma once
#include "stored.h"

#define Q_CHUNK (IS_F16 ? Q_GROUP : Q_BITS == 5 ? 32 : Q_BITS == 6 ? 16 : 8)
#define Q_WORDS (Q_CHUNK * Q_BITS / 32)
#define Q_STRIPS CEIL_DIV(N, STRIP)
#define Q_FLOAT_FACTORS (IS_NBITS && !CK_FLOAT16)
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

// Moves the three pointers to column n.
#define Q_COLUMN_AT(n, rows) ((n) / STRIP * ((rows) * STRIP) + (n) % STRIP)
#define Q_GO_TO(n)                                     \
    levels += Q_COLUMN_AT(n, K / Q_CHUNK * Q_WORDS);   \
    factors += Q_COLUMN_AT(n, Q_BLOCKS * Q_FACTORS);   \
    steps += Q_COLUMN_AT(n, Q_GROUPS * Q_STEPS);

// A work-item repacks one group of one column.
__kernel void repack(Q_STORED(restrict), Q_PACKED(restrict, )) {
    const int id = get_global_id(0), group = id / STRIP % Q_GROUPS, k0 = group * Q_GROUP;
    const int column = id / (STRIP * Q_GROUPS) * STRIP + id % STRIP, n = min(column, N - 1);
    if (column >= Q_STRIPS * STRIP) return;
    Q_GO_TO(column)
    for (int at = 0; at < Q_GROUP * Q_BITS; at += 32) {
        uint word = 0;
        UNROLL_BY(1) for (int i = at / max(Q_BITS, 1); i * Q_BITS < at + 32; i++) {
            const uint level = stored_level(Q_STORED_NAMES, n, k0 + i);
            word |= i * Q_BITS < at ? level >> (at - i * Q_BITS) : level << (i * Q_BITS - at);
        }
        levels[(group * (Q_GROUP * Q_BITS / 32) + at / 32) * STRIP] = word;
    }
    for (int which = 0; which < Q_FACTORS && k0 % Q_BLOCK == 0; which++) {
        __global const q_factor *stored = (__global const q_factor *)Q_HALF_AT(n, k0, which);
        if (IS_NBITS) stored = (__global const q_factor *)(scales + n * Q_BLOCKS + k0 / Q_BLOCK);
        factors[(k0 / Q_BLOCK * Q_FACTORS + which) * STRIP] = *stored;
    }
    for (int which = 0; which < Q_STEPS; which++)
        steps[(group * Q_STEPS + which) * STRIP] = stored_step(Q_STORED_NAMES, n, k0, which);
}

// The rest reads VW columns, with pointers that Q_GO_TO has moved.
#if Q_FLOAT_FACTORS
#define Q_LOAD_FACTORS(p) (*(__global const floatv *)(p))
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

#define Q_FACTOR(which) Q_LOAD_FACTORS(factors + (k / Q_BLOCK * Q_FACTORS + (which)) * STRIP)
#define Q_STEP(which) Q_TO_FLOATS(*(__global const q_bytes *)(steps + (k / Q_GROUP * Q_STEPS + (which)) * STRIP))
#define Q_WORD(which) (*(__global const q_words *)(levels + (k / Q_CHUNK * Q_WORDS + (which)) * STRIP))

// Gives the scales and offsets of the group that starts at k.
INLINE void q_scales(floatv *scale, floatv *offset, Q_PACKED(, const), uint k) {
    *scale = Q_SCALE(Q_FACTOR, Q_STEP);
    *offset = Q_OFFSET(*scale, Q_FACTOR, Q_STEP);
}

// Level i of a chunk starts at this bit of a half word.
#define Q_PLACE(i) ((i) * Q_BITS % 16)
// What undoes that place.
#define Q_UNIT(i) as_float((127 - Q_PLACE(i)) << 23)

// Gives level i of the chunk that starts at k, times 2^Q_PLACE(i). Leaving it in its place saves a shift.
INLINE void q_level(floatv *level, Q_PACKED(, const), uint k, int i) {
#if IS_F16
    *level = Q_FACTOR(i);
#else
    const int bit = i * Q_BITS;
    const uint mask = ((1u << Q_BITS) - 1) << Q_PLACE(i);
    *level = Q_TO_FLOATS(Q_WORD(bit / 32) >> (bit & 16) & mask);
    // Its rest may be in the next word. Joining the two by shifts would give an instruction that Oclgrind lacks.
    if (bit % 32 + Q_BITS > 32) *level += 0x1p16f * Q_TO_FLOATS(Q_WORD(bit / 32 + 1) & mask >> 16);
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
                if (!IS_F16) weight = weight * (scale * Q_UNIT(at)) + offset;                  \
                body                                                                           \
            }                                                                                  \
        }                                                                                      \
    }

// Stores the columns from n on of one row, as far as they exist.
INLINE void q_store(__global real *row, int n, const floatv *sums) {
#if VW == 4
    if (N % 4 == 0 && n < N) STORE4(row, n, *sums);
    UNROLL for (int i = 0; N % 4 && i < 4; i++)
        if (n + i < N) STORE(row, n + i, i == 0 ? (*sums).x : i == 1 ? (*sums).y : i == 2 ? (*sums).z : (*sums).w);
#else
    if (n + VW <= N) {
        STOREV_ANY(row, n, *sums);
    } else {
        const Lanes split = {*sums};
        for (int i = 0; n + i < N; i++) STORE(row, n + i, split.lane[i]);
    }
#endif
}

// A work-item's next group of weights, in four columns, on its way through registers (see packed.h).
// Nothing that is loaded is used until the group is taken, so a GPU need not wait for it.
#pragma once
#include "packed.h"
#include "gpu/words.h"

#if HALVES_AS_WORDS && !Q_FLOAT_FACTORS
typedef uint2 RawFactors;
#define RAW_FACTORS(p) (*(__global const uint2 *)(p))
#define FACTOR(which) four_from_words(raw_factors[which])
#else
typedef float4 RawFactors;
#define RAW_FACTORS Q_LOAD_FACTORS
#define FACTOR(which) raw_factors[which]
#endif
#define STEP(which) Q_TO_FLOATS(as_uchar4(raw_steps[which]))
#define WORD(index) words[index]

#define DECLARE_NEXT_GROUP             \
    uint4 next_words[Q_WORDS];         \
    RawFactors raw_factors[Q_FACTORS]; \
    uint raw_steps[Q_STEPS + 1];

// Starts to load the group that begins at `first`. Past the end of k, that is the last group again.
#define FETCH_GROUP(first)                                                                                      \
    {                                                                                                           \
        const uint k = min((uint)(first), (uint)K - Q_GROUP);                                                   \
        UNROLL for (int at = 0; at < Q_WORDS; at++) next_words[at] = Q_WORD(at);                                \
        UNROLL for (int at = 0; at < Q_FACTORS; at++) raw_factors[at] = RAW_FACTORS(Q_FACTORS_FOR(k, at));      \
        UNROLL for (int at = 0; at < Q_STEPS; at++) raw_steps[at] = *(__global const uint *)Q_STEPS_FOR(k, at); \
    }

// Declares the `scale`, `offset` and `words` of the group that was fetched, so that the next can be.
#define TAKE_GROUP                                                                      \
    const float4 scale = Q_SCALE(FACTOR, STEP), offset = Q_OFFSET(scale, FACTOR, STEP); \
    uint4 words[Q_WORDS];                                                               \
    UNROLL for (int at = 0; at < Q_WORDS; at++) words[at] = next_words[at];

// The level that stands for zero is taken off at once, if all groups have the same.
#define HAS_OFFSETS (Q_HAS_MINIMA || (IS_NBITS && Q_STEPS))
#define ZERO (HAS_OFFSETS ? 0 : (1 << Q_BITS) / 2)

// Returns level i of a group, less ZERO. Under the exponent of 2^(23 - place), a float's bit `place` counts 1, so a
// level can stay where it is in its half word.
INLINE float4 centred_level(const uint4 *words, int i) {
    // A GPU can mask and merge in one instruction, but with only one constant. So the compiler must not know this one.
    const uint one = get_num_groups(1);
    const int bit = i * Q_BITS, is_cut = bit % 32 + Q_BITS > 32, place = is_cut ? 0 : Q_PLACE(i);
    const uint4 level = is_cut ? Q_UNPACK(WORD, i) : WORD(bit / 32) >> (bit & 16) & Q_MASK(place, place + Q_BITS);
    return as_float4(level | one * ((150u - place) << 23)) - (float)((1 << (23 - place)) + ZERO);
}

INLINE float4 scaled_level(float4 centred, float4 scale, float4 offset) {
    return HAS_OFFSETS ? centred * scale + offset : centred * scale;
}

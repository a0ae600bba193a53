// For GPUs with many registers, when rows are few. A group takes TM rows of one strip. A work-item takes four columns
// of it, and in each step one group of their weights. LANES work-items take as many groups side by side.
// A step's activations are widened once, into local memory. Meanwhile the next step is on its way through registers.
#include "packed.h"
#include "gpu/raw.h"

#define THREADS (COLUMNS * LANES)
#define BK (LANES * Q_GROUP)
#define PITCH (Q_GROUP / 4 + 1)  // quads for one lane and row; odd, so that neighbouring lanes start in different banks
#define PIECES CEIL_DIV(TM * BK / PIECE, THREADS)
#define FOR_OWN_ROWS UNROLL for (int i = 0; i < TM; i++)
// Goes through a work-item's share of a step's activations. Its piece j is in `row`, from the step's element `at` on.
#define FOR_PIECES(body)                                                            \
    UNROLL for (uint j = 0; j < PIECES; j++) {                                      \
        const uint number = id + j * THREADS;                                       \
        const uint row = number / (BK / PIECE), at = number % (BK / PIECE) * PIECE; \
        if (TM * BK / PIECE % THREADS == 0 || row < TM) body;                       \
    }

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

// Past the end of k, the last elements are read again and then left out.
#define FETCH(k0)                                                                                               \
    {                                                                                                           \
        const uint k = min((k0) + lane * Q_GROUP, (uint)K - Q_GROUP);                                           \
        UNROLL for (int at = 0; at < Q_WORDS; at++) next_words[at] = Q_WORD(at);                                \
        UNROLL for (int at = 0; at < Q_FACTORS; at++)                                                           \
            raw_factors[at] = RAW_FACTORS(Q_FACTORS_FOR(k, at));                                                \
        UNROLL for (int at = 0; at < Q_STEPS; at++) raw_steps[at] = *(__global const uint *)Q_STEPS_FOR(k, at); \
        FOR_PIECES(next_x[j] = RAW_PIECE(x + min(m0 + row, M - 1u) * K + min((k0) + at, (uint)K - PIECE)))      \
    }

// The level that stands for zero is taken off at once, if all groups have the same.
#define HAS_OFFSETS (Q_HAS_MINIMA || (IS_NBITS && Q_STEPS))
#define ZERO (HAS_OFFSETS ? 0 : (1 << Q_BITS) / 2)

// Returns level i of a group, less ZERO. Under the exponent of 2^(23 - place), a float's bit `place` counts 1, so a
// level can stay where it is in its half word. `one` is 1.
INLINE float4 centred_level(const uint4 *words, int i, uint one) {
    const int bit = i * Q_BITS, is_cut = bit % 32 + Q_BITS > 32, place = is_cut ? 0 : Q_PLACE(i);
    const uint4 level = is_cut ? Q_UNPACK(WORD, i) : WORD(bit / 32) >> (bit & 16) & Q_MASK(place, place + Q_BITS);
    return as_float4(level | one * ((150u - place) << 23)) - (float)((1 << (23 - place)) + ZERO);
}

// Adds the products of one group. For a single row, the scale and the offset are applied once, to their sum.
INLINE void multiply(float4 *sum, __local const float4 *activations, const uint4 *words, float4 scale, float4 offset) {
    // A GPU can mask and merge in one instruction, but with only one constant. So the compiler must not know this one.
    const uint one = get_num_groups(1);
    float4 products = 0.0f;
    float total = 0.0f;
    UNROLL for (int quad = 0; quad < Q_GROUP / 4; quad++) {
        float4 weights[4];
        UNROLL for (int at = 0; at < 4; at++) {
            weights[at] = centred_level(words, 4 * quad + at, one);
            if (TM > 1) weights[at] = HAS_OFFSETS ? weights[at] * scale + offset : weights[at] * scale;
        }
        FOR_OWN_ROWS {
            const float4 four = activations[i * LANES * PITCH + quad];
            float4 *to = TM > 1 ? &sum[i] : &products;
            *to = *to + four.x * weights[0] + four.y * weights[1] + four.z * weights[2] + four.w * weights[3];
            total += four.x + four.y + four.z + four.w;
        }
    }
    if (TM == 1) sum[0] += HAS_OFFSETS ? scale * products + offset * total : scale * products;
}

// The arguments are not `restrict`, which would let a compiler put off the loads until after a barrier.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void staged(__global const real *x, Q_PACKED(, const), Q_RESULTS()) {
    // It holds a step's activations as [row][lane][quad], and at last the sums as [row][lane][column].
    __local float4 room[TM * LANES * (PITCH > COLUMNS ? PITCH : COLUMNS)];
    const uint id = get_local_id(0) % THREADS, column = id % COLUMNS, lane = id / COLUMNS, group = get_group_id(0);
    // Neighbouring groups share a strip, which is then read from memory once.
    const uint m0 = group % CEIL_DIV(M, TM) * TM, n = group / CEIL_DIV(M, TM) * STRIP + 4 * column;
    Q_GO_TO(n)
    uint4 next_words[Q_WORDS];
    RawFactors raw_factors[Q_FACTORS];
    uint raw_steps[Q_STEPS + 1];
    Piece next_x[PIECES];
    FETCH(0u)
    Q_FACTOR_IN_GROUP(THREADS)

    float4 sum[TM];
    FOR_OWN_ROWS sum[i] = 0.0f;
    UNROLL_BY(1) for (uint k0 = 0; k0 < K; k0 += BK) {
        FOR_PIECES(PUT_PIECE(room + (row * LANES + at / Q_GROUP) * PITCH + at % Q_GROUP / 4, next_x[j]))
        const float4 scale = Q_SCALE(FACTOR, STEP), offset = Q_OFFSET(scale, FACTOR, STEP);
        uint4 words[Q_WORDS];
        UNROLL for (int at = 0; at < Q_WORDS; at++) words[at] = next_words[at];
        if (k0 + BK < K) FETCH(k0 + BK)
        barrier(CLK_LOCAL_MEM_FENCE);
        if (K % BK == 0 || k0 + lane * Q_GROUP < K) multiply(sum, room + lane * PITCH, words, scale, offset);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The lanes are added up in two rounds: onto the first LEADERS, and then those.
#define LEADERS MIN(LANES, 8)
    __local float4 *sums = room + column;
    FOR_OWN_ROWS sums[(i * LANES + lane) * COLUMNS] = sum[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint job = lane; job < TM * LEADERS && LANES > LEADERS; job += LANES) {
        __local float4 *leader = sums + (job / LEADERS * LANES + job % LEADERS) * COLUMNS;
        float4 some = leader[0];
        UNROLL for (int other = LEADERS; other < LANES; other += LEADERS) some += leader[other * COLUMNS];
        leader[0] = some;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = lane; i < TM && m0 + i < M; i += LANES) {
        float4 whole = 0.0f;
        UNROLL for (int other = 0; other < LEADERS; other++) whole += sums[(i * LANES + other) * COLUMNS];
        q_finish(Q_TARGET_NAMES, m0 + i, n, &whole);
    }
}

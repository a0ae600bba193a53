// The softmax on the sums of NVIDIA's matrix units, which never leave their registers.
// A warp has 16 rows of scores for a step of BN keys. A lane has BN / 2 of them: score i is in the row
// lane / 4 + 8 * ROW_OF(i), and belongs to the key KEY_OF(i) + lane % 4 * 2. The weighted sums lie in the same way,
// with the elements of a head in place of the keys.
#pragma once
#include "attention.h"
#include "hopper/instructions.h"

#define LANE (get_local_id(0) % 32)
#define ROW_OF(i) ((i) / 2 % 2)
#define KEY_OF(i) ((i) / 4 * 8 + (i) % 2)
#define FOR_BOTH_ROWS UNROLL for (int r = 0; r < 2; r++)
#define FOR_SCORES UNROLL for (int i = 0; i < BN / 2; i++)
#define OWN_ROW(first, r) min((first) + (int)LANE / 4 + 8 * (r), ROWS - 1)

// Shares that are rounded to float16 are all 2^LIFT times larger, which keeps small ones from becoming subnormal.
#define LIFT (CK_FLOAT16 ? 12.0f : 0.0f)
// The scale and the lift then go into the one multiply-add before each exponential, and a top counts powers of two.
#define FOLDED (CK_FLOAT16 && !MASK && !SOFTCAP_BITS && POSITIVE_SCALE)
#define NATURAL(top) (FOLDED ? (top) * M_LN2_F : (top))

typedef struct {
    float top[2], sum[2];  // the sum is of this lane's keys alone
} Softmax;

INLINE Softmax new_softmax(void) {
    const Softmax empty = {{NO_TOP, NO_TOP}, {0.0f, 0.0f}};
    return empty;
}

// The local id, in a form whose consequences the compiler cannot keep in registers through a whole loop.
INLINE uint fresh_id(void) {
    uint id;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(id));
    return id;
}

// Starts a copy of 16 bytes to local memory, or fills their place with zeros if they are not `present`.
INLINE void copy_piece(uint to, __global const real *from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 ::"r"(to), "l"(from), "r"(present ? 16 : 0) : "memory");
}

// Loads four 8 x 8 matrices of halves. Each lane gives the address of one of their rows.
INLINE uint4 load_matrices(uint at, bool transposed) {
    uint x, y, z, w;
#define LDMATRIX(form)                                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(at) : "memory")
    if (transposed) {
        LDMATRIX(".trans");
    } else {
        LDMATRIX("");
    }
    return (uint4)(x, y, z, w);
}

// Makes a left operand of a lane's eight shares of sixteen keys.
INLINE uint4 as_halves(const float *s) {
    return (uint4)(two_halves(s[0], s[1]), two_halves(s[2], s[3]), two_halves(s[4], s[5]), two_halves(s[6], s[7]));
}

// Turns products into scores, for the rows from m0 on and the keys from n0 on.
INLINE void scale_and_mask(float *scores, __global const real *mask, float scale, int g, int m0, int n0) {
    if (FOLDED) return;
    FOR_SCORES {
        const int key = clamp(n0 + KEY_OF(i) + (int)LANE % 4 * 2, 0, KEYS - 1);
        scores[i] = SCORE(scores[i], g, OWN_ROW(m0, ROW_OF(i)), key);
    }
}

// Hides the keys that a row does not see, and any before the first. Most steps have none.
INLINE void hide_unseen(float *scores, int m0, int n0, int in_use) {
    if (!CAUSAL && !CACHE && KEYS % BN == 0) return;
    const int last = min(m0 + 15, ROWS - 1);
    if (n0 >= 0 && n0 + BN <= LEAST_SEEN(m0, last, in_use) && IN_WINDOW(n0, MOST_SEEN(m0, last, in_use))) return;
    uint seen[2];
    FOR_BOTH_ROWS seen[r] = max(SEEN(OWN_ROW(m0, r), in_use), 0);
    FOR_SCORES {
        if (!CAUSAL && !CACHE && KEY_OF(i) + 6 < KEYS % BN) continue;
        const uint key = n0 + KEY_OF(i) + LANE % 4 * 2;
        scores[i] = key < seen[ROW_OF(i)] && IN_WINDOW((int)key, (int)seen[ROW_OF(i)]) ? scores[i] : -INFINITY;
    }
}

// Turns a step's scores into shares. The rows' weighted sums must then be multiplied by `decay`.
INLINE void to_shares(float *scores, Softmax *rows, float *decay, float scale) {
    const float factor = FOLDED ? scale * M_LOG2E_F : M_LOG2E_F;
    float highest[4], added[4];  // two chains for each row
    FOR_SCORES highest[i % 4] = i < 4 ? scores[i] : fmax(highest[i % 4], scores[i]);
    FOR_BOTH_ROWS {
        float top = fmax(highest[2 * r], highest[2 * r + 1]);
        top = fmax(top, from_other_lane(top, 1));
        top = fmax(top, from_other_lane(top, 2));
        top = fmax(rows->top[r], FOLDED ? fma(top, factor, -LIFT) : top);
        decay[r] = power_of_two((rows->top[r] - top) * (FOLDED ? 1.0f : factor));
        rows->top[r] = top;
    }
    FOR_SCORES {
        const float top = rows->top[ROW_OF(i)];
        scores[i] = power_of_two(FOLDED ? fma(scores[i], factor, -top) : fma(scores[i] - top, factor, LIFT));
        added[i % 4] = i < 4 ? scores[i] : added[i % 4] + scores[i];
    }
    FOR_BOTH_ROWS rows->sum[r] = fma(rows->sum[r], decay[r], added[2 * r] + added[2 * r + 1]);
}

INLINE float whole_sum(const Softmax *rows, int r) {
    const float two = rows->sum[r] + from_other_lane(rows->sum[r], 1);
    return two + from_other_lane(two, 2);
}

// Stores a warp's finished rows as halves. The four lanes of a row trade pairs, so that each stores 16 bytes.
INLINE void store_halves(ATTENTION_PARAMETERS(), const float *weighted, const Softmax *rows, int g, int m0) {
    FOR_BOTH_ROWS {
        const float sum = whole_sum(rows, r), share = sum == 0.0f ? 0.0f : native_recip(sum);
        __global real *own = y + Y_AT(g, OWN_ROW(m0, r)) + LANE % 4 * 8;
        UNROLL for (int d = 0; d < SIZE; d += 32) {
            uint pairs[4];
            UNROLL for (int e = 0; e < 4; e++) {
                const int i = d / 2 + 4 * e + 2 * r;
                pairs[e] = d + 8 * e < SIZE ? two_halves(weighted[i] * share, weighted[i + 1] * share) : 0;
            }
            UNROLL for (int turn = 0; turn < 4; turn++) {
                const int bit = 1 + turn / 2, e = turn % 2 * (3 - bit);
                const bool upper = LANE & bit;
                const uint first = pairs[e], second = pairs[e + bit];
                const uint got = as_uint(from_other_lane(as_float(upper ? first : second), bit));
                pairs[e] = upper ? got : first;
                pairs[e + bit] = upper ? second : got;
            }
            if (m0 + LANE / 4 + 8 * r < ROWS && (SIZE % 32 == 0 || d + LANE % 4 * 8 < SIZE))
                *(__global uint4 *)(own + d) = (uint4)(pairs[0], pairs[1], pairs[2], pairs[3]);
        }
    }
}

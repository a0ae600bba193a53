// q and y have BATCH x HEADS x QUERIES rows of SIZE elements, and k and v have BATCH x KV_HEADS x KEYS. Those of q lie
// from Q_START on, at the strides Q_BATCH, Q_HEAD and Q_ROW, and likewise for the others. With ORDERED, the table
// `order` gives each token's row in place of the batch's stride. The queries of all heads that share a kv head count as
// one matrix of ROWS rows, and there are MATRICES of those.
//
// The softmax is online. A row keeps its highest score so far, `top`, with the sum of e^(score - top) and that sum
// weighted by v. When the top rises, both are scaled down.
#pragma once
#include "team.h"

#define MATRICES (BATCH * KV_HEADS)
#define SHARING (HEADS / KV_HEADS)
#define ROWS (SHARING * QUERIES)
#define ITEM_OF(g) ((g) / KV_HEADS)
#define HEAD_OF(g, row) ((g) % KV_HEADS * SHARING + (SHARING > 1 ? (row) / QUERIES : 0))
#define QUERY_OF(row) (SHARING > 1 ? (row) % QUERIES : (row))

// Where a row of matrix g starts in the tensor T, whose matrices have so many heads of this length.
#if ORDERED
#define AT(T, heads, length, g, row)                                       \
    (T##_START + ((g) % KV_HEADS * (heads) + (row) / (length)) * T##_HEAD + \
     order[ITEM_OF(g) * (length) + (row) % (length)] * T##_ROW)
#else
// Axes that lie together take no division.
#define MATRIX_AT(T, heads, g)                                          \
    (T##_BATCH == KV_HEADS * (heads) * T##_HEAD ? (g) * ((heads) * T##_HEAD) \
                                                : ITEM_OF(g) * T##_BATCH + (g) % KV_HEADS * ((heads) * T##_HEAD))
#define IN_MATRIX(T, heads, length, row)                            \
    ((heads) == 1 || T##_HEAD == (length) * T##_ROW ? (row) * T##_ROW \
                                                    : (row) / (length) * T##_HEAD + (row) % (length) * T##_ROW)
#define AT(T, heads, length, g, row) (T##_START + MATRIX_AT(T, heads, g) + IN_MATRIX(T, heads, length, row))
#endif
#define Q_AT(g, row) AT(Q, SHARING, QUERIES, g, row)
#define Y_AT(g, row) AT(Y, SHARING, QUERIES, g, row)
#define K_AT(g, key) AT(K, 1, KEYS, g, key)
#define V_AT(g, key) AT(V, 1, KEYS, g, key)

// The parameters of kernels, and of the functions they call: Oclgrind cannot inline `restrict`.
#define ATTENTION_PARAMETERS(kind)                                                                    \
    __global const real *kind q, __global const real *kind k, __global const real *kind v,            \
        __global const real *kind mask, __global const int *kind used, __global const int *kind order, \
        __global real *kind y, __global float *kind parts, float scale
#define ATTENTION_NAMES q, k, v, mask, used, order, y, parts, scale

#define IN_USE(g) (CACHE ? clamp(used[ITEM_OF(g)], 0, KEYS) : KEYS)
// A row sees the keys before this one, which may be 0 or less. With a WINDOW, it sees only the last so many of them.
#define SEEN(row, in_use) (CAUSAL ? (row) % QUERIES + 1 + (in_use) - QUERIES : (in_use))
#define IN_WINDOW(key, seen) (!WINDOW || (key) >= (seen) - WINDOW)
#define SEES(row, key, in_use) ((key) < SEEN(row, in_use) && IN_WINDOW(key, SEEN(row, in_use)))
// The most and the least of SEEN among the rows from `first` to `last`, and the first key that any of them sees.
#define MOST_SEEN(first, last, in_use) ((first) / QUERIES == (last) / QUERIES ? SEEN(last, in_use) : (in_use))
#define LEAST_SEEN(first, last, in_use) SEEN((first) / QUERIES == (last) / QUERIES ? (first) : 0, in_use)
#define FIRST_SEEN(first, last, in_use) (WINDOW ? max(LEAST_SEEN(first, last, in_use) - WINDOW, 0) : 0)

// The mask is [MASK_BATCH, MASK_HEADS, MASK_QUERIES, KEYS], and repeats along any axis on which it is too short.
#define MASK_MATRIX(g, row) \
    ((MASK_BATCH < BATCH ? ITEM_OF(g) % MASK_BATCH : ITEM_OF(g)) * MASK_HEADS + (MASK_HEADS > 1 ? HEAD_OF(g, row) : 0))
#define MASK_AT(g, row, key) \
    ((MASK_MATRIX(g, row) * MASK_QUERIES + (MASK_QUERIES > 1 ? QUERY_OF(row) : 0)) * KEYS + (key))
// A mask's lowest finite value takes the place of its score. In float32, the addition's rounding sees to that.
INLINE float masked(float score, float added) { return CK_FLOAT16 && added == -65504.0f ? added : score + added; }
#if SOFTCAP_BITS
#define CAPPED(score) (as_float(SOFTCAP_BITS) * tanh((score) * (1.0f / as_float(SOFTCAP_BITS))))
#else
#define CAPPED(score) (score)
#endif
#define SCORE(product, g, row, key) \
    (MASK ? masked(CAPPED(scale * (product)), LOAD(mask, MASK_AT(g, row, key))) : CAPPED(scale * (product)))

// A top starts here, not at -infinity, so that hidden keys give zeros instead of NaN.
#define NO_TOP (-FLT_MAX)
// For floats or vectors. A NaN may be lost here; it still reaches the sum.
#define HIGHER(a, b) ((a) > (b) ? (a) : (b))
#define SHARE(sum) ((sum) == 0.0f ? 0.0f : 1.0f / (sum))

#if PTX
INLINE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#else
#define power_of_two exp2
#endif

// For a distance below the top. The relative error grows with it, but stays below a rounding of the top's share.
INLINE float exponential(float x) { return power_of_two(x * M_LOG2E_F); }

// Adds four products in turn, which takes one instruction each.
INLINE float plus_products(float sum, float4 a, float4 b) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

// When the keys are SPLIT, each part leaves for each row its weighted sums, then its top and its sum.
#define PART_AT(part, g, row) ((((g) * ROWS + (row)) * SPLIT + (part)) * (SIZE + 2))
// The keys of one part, in whole steps. They follow the keys in use, so that a short cache keeps every part busy.
// This sets `first` and `end` for the rows from m0 to `last`, and leaves out the keys that none of them sees.
#define SET_PART(first, end, part, step, m0, last, in_use)                        \
    {                                                                             \
        const int skipped = FIRST_SEEN(m0, last, in_use);                         \
        const int length = CEIL_DIV((in_use) - skipped, SPLIT * (step)) * (step); \
        first = skipped + (part) * length;                                        \
        end = min(first + length, MOST_SEEN(m0, last, in_use));                   \
    }

// Stores element d of a row whose keys are all summed, or else of one part of them.
INLINE void deliver(ATTENTION_PARAMETERS(), int part, int g, int row, int d, float weighted, float top, float sum) {
    if (SPLIT == 1) {
        STORE(y, Y_AT(g, row) + d, weighted * SHARE(sum));
        return;
    }
    __global float *own = parts + PART_AT(part, g, row);
    own[d] = weighted;
    if (d == 0) {
        own[SIZE] = top;
        own[SIZE + 1] = sum;
    }
}

// The same for the four elements from d on.
INLINE void deliver_quad(ATTENTION_PARAMETERS(), int part, int g, int row, int d, float4 weighted, float top,
                         float sum) {
    if (SPLIT == 1) {
        STORE4(y, Y_AT(g, row) + d, weighted * SHARE(sum));
        return;
    }
    deliver(ATTENTION_NAMES, part, g, row, d, weighted.x, top, sum);
    vstore3(weighted.yzw, 0, parts + PART_AT(part, g, row) + d + 1);
}

#define FOR_PARTS(count) UNROLL_BY(IN_FLIGHT) for (int at_ = 0; at_ < (count) * (SIZE + 2); at_ += SIZE + 2)
// Declares all_weighted, all_top and all_sum, for element d of the `count` parts that lie together from `first` on.
#define JOIN(first, count, d)                                            \
    float all_top = NO_TOP, all_sum = 0.0f, all_weighted = 0.0f;         \
    FOR_PARTS(count) all_top = fmax(all_top, (first)[at_ + SIZE]);       \
    FOR_PARTS(count) {                                                   \
        const float factor = exponential((first)[at_ + SIZE] - all_top); \
        all_sum += factor * (first)[at_ + SIZE + 1];                     \
        all_weighted += factor * (first)[at_ + (d)];                     \
    }

INLINE void store_joined(__global real *y, __global const float *parts, __global const int *order, int g, int row,
                         int d) {
    JOIN(parts + PART_AT(0, g, row), SPLIT, d)
    STORE(y, Y_AT(g, row) + d, all_weighted * SHARE(all_sum));
}

#if SPLIT > 1
__kernel void join_parts(__global const float *restrict parts, __global const int *restrict order,
                         __global real *restrict y) {
    const int id = get_global_id(0);
    if (id < MATRICES * ROWS * SIZE) store_joined(y, parts, order, id / (ROWS * SIZE), id / SIZE % ROWS, id % SIZE);
}
#endif

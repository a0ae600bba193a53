// The heads that share a kv head lie together in q, so each of the MATRICES kv heads has one matrix of ROWS queries.
// q and y are [MATRICES, ROWS, SIZE], and k and v are [MATRICES, KEYS, SIZE].
//
// The softmax is online. A row keeps its highest score so far, `top`, with the sum of e^(score - top) and that sum
// weighted by v. When the top rises, both are scaled down.
#pragma once
#include "team.h"

#define MATRICES (BATCH * KV_HEADS)
#define ROWS (HEADS / KV_HEADS * QUERIES)

// The parameters of kernels, and of the functions they call: Oclgrind cannot inline `restrict`.
#define ATTENTION_PARAMETERS(kind)                                                                               \
    __global const real *kind q, __global const real *kind k, __global const real *kind v,                       \
        __global const real *kind mask, __global const int *kind used, __global real *kind y, __global float *kind parts, \
        float scale
#define ATTENTION_NAMES q, k, v, mask, used, y, parts, scale

#define IN_USE(g) (CACHE ? clamp(used[(g) / KV_HEADS], 0, KEYS) : KEYS)
// A row sees this many keys, which may be 0 or less.
#define SEEN(row, in_use) (CAUSAL ? (row) % QUERIES + 1 + (in_use) - QUERIES : (in_use))
// The most that any row from `first` to `last` sees.
#define MOST_SEEN(first, last, in_use) ((first) / QUERIES == (last) / QUERIES ? SEEN(last, in_use) : (in_use))
#define MASK_AT(g, row, key) (((g) / KV_HEADS * QUERIES + (row) % QUERIES) * KEYS + (key))
#define SCORE(product, g, row, key) (MASK ? scale * (product) + LOAD(mask, MASK_AT(g, row, key)) : scale * (product))

// A top starts here, not at -infinity, so that hidden keys give zeros instead of NaN.
#define NO_TOP (-FLT_MAX)
// For floats or vectors. A NaN may be lost here; it still reaches the sum.
#define HIGHER(a, b) ((a) > (b) ? (a) : (b))
#define SHARE(sum) ((sum) == 0.0f ? 0.0f : 1.0f / (sum))

// When the keys are SPLIT, each part leaves for each row its weighted sums, then its top and its sum.
#define PART_AT(part, g, row) ((((g) * ROWS + (row)) * SPLIT + (part)) * (SIZE + 2))
// The keys of one part, in whole steps. They follow the keys in use, so that a short cache keeps every part busy.
#define PART_LENGTH(in_use, step) (CEIL_DIV(in_use, SPLIT * (step)) * (step))

// Stores element d of a row whose keys are all summed, or else of one part of them.
INLINE void deliver(ATTENTION_PARAMETERS(), int part, int g, int row, int d, float weighted, float top, float sum) {
    if (SPLIT == 1) {
        STORE(y, (g * ROWS + row) * SIZE + d, weighted * SHARE(sum));
        return;
    }
    __global float *own = parts + PART_AT(part, g, row);
    own[d] = weighted;
    if (d == 0) {
        own[SIZE] = top;
        own[SIZE + 1] = sum;
    }
}

#if SPLIT > 1
__kernel void join_parts(__global const float *restrict parts, __global real *restrict y) {
    const int id = get_global_id(0);
    if (id >= MATRICES * ROWS * SIZE) return;
    parts += PART_AT(0, 0, id / SIZE);
    float top = NO_TOP, sum = 0.0f, weighted = 0.0f;
    UNROLL_BY(4) for (int part = 0; part < SPLIT; part++) top = HIGHER(parts[PART_AT(part, 0, 0) + SIZE], top);
    UNROLL_BY(4) for (int part = 0; part < SPLIT; part++) {
        __global const float *own = parts + PART_AT(part, 0, 0);
        const float factor = exp(own[SIZE] - top);
        sum += factor * own[SIZE + 1];
        weighted += factor * own[id % SIZE];
    }
    STORE(y, id, weighted * SHARE(sum));
}
#endif

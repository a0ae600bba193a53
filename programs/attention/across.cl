// For CPUs. The lanes of a vector are different rows, so the softmax needs no work across lanes, and the elements of k
// and v are broadcast from where they lie. A work-item, alone in its group, takes PANELS panels of NR rows.
//   NV  vectors in a panel      BN  keys in a step      MR  keys, or elements of a head, in the register block
#include "shares.h"

#define NR (NV * VW)
#define BM (PANELS * NR)
#define ROW_BLOCKS CEIL_DIV(ROWS, BM)
#define COPIES (CK_FLOAT16 || ORDERED || K_ROW != SIZE || V_ROW != SIZE)
#define FOR_VECTORS UNROLL for (int u = 0; u < NV; u++)

// What a panel keeps from step to step. Each array is [element][vector].
typedef struct {
    floatv queries[SIZE * NV], weighted[SIZE * NV], top[NV], sum[NV];
    intv seen[NV];
} Panel;

// A step's keys and values are copied once for all the panels, if they are halves or do not lie together.
#if COPIES
typedef __local const float *Operand;
INLINE Operand operand(ATTENTION_PARAMETERS(), bool of_k, int g, int n0, int count, __local float *room) {
    for (int key = 0; key < count; key++) {
        __global const real *rows = of_k ? k + K_AT(g, n0 + key) : v + V_AT(g, n0 + key);
        __local float *own = room + key * SIZE;
        UNROLL_BY(8) for (int d = 0; d + VW <= SIZE; d += VW) *(__local loose_floatv *)(own + d) = LOADV_ANY(rows, d);
        for (int d = SIZE - SIZE % VW; d < SIZE; d++) own[d] = LOAD(rows, d);
    }
    return room;
}
#else
typedef __global const float *Operand;
INLINE Operand operand(ATTENTION_PARAMETERS(), bool of_k, int g, int n0, int count, __local float *room) {
    return of_k ? k + K_AT(g, n0) : v + V_AT(g, n0);
}
#endif

// Sets out[i] = start + the sum over `depth` steps s of left(i, s) * right[s], for `height` values of i.
#define MULTIPLY(out, height, depth, start, left, right)                                       \
    {                                                                                          \
        floatv block[height][NV];                                                              \
        UNROLL for (int i = 0; i < (height); i++) FOR_VECTORS block[i][u] = start;             \
        UNROLL_BY(4) for (size_t s = 0; s < (depth); s++) {                                    \
            floatv column[NV];                                                                 \
            FOR_VECTORS column[u] = (right)[s * NV + u];                                       \
            UNROLL for (int i = 0; i < (height); i++) FOR_VECTORS block[i][u] += (left) * column[u]; \
        }                                                                                      \
        UNROLL for (int i = 0; i < (height); i++) FOR_VECTORS (out)[i * NV + u] = block[i][u]; \
    }

// Takes `count` keys from n0 on into the panel whose first row is m0.
INLINE void step_panel(ATTENTION_PARAMETERS(), __local Panel *panel, __local floatv *scores, Operand keys,
                       Operand values, int g, int m0, int n0, int count) {
    int key = 0;
    for (; key + MR <= count; key += MR) {
        const Operand own = keys + key * SIZE;
        MULTIPLY(scores + key * NV, MR, SIZE, 0.0f, own[i * SIZE + s], panel->queries)
    }
    for (; key < count; key++) {
        const Operand own = keys + key * SIZE;
        MULTIPLY(scores + key * NV, 1, SIZE, 0.0f, own[s], panel->queries)
    }
    __local float4 *quads = (__local float4 *)scores;
    for (int at = 0; SOFTCAP_BITS && at < count * NR / 4; at++) quads[at] = CAPPED(quads[at]);
    for (int m = 0; MASK && m < min(NR, ROWS - m0); m++)
        for (key = 0; key < count; key++) {
            __local float *score = (__local float *)scores + key * NR + m;
            *score = masked(*score, LOAD(mask, MASK_AT(g, m0 + m, n0 + key)));
        }

    floatv top[NV], decay[NV], sum[NV];
    FOR_VECTORS top[u] = panel->top[u];
    for (key = 0; key < count; key++) {
        FOR_VECTORS {
            if (CAUSAL) scores[key * NV + u] = n0 + key < panel->seen[u] ? scores[key * NV + u] : -INFINITY;
            if (WINDOW) scores[key * NV + u] = n0 + key + WINDOW >= panel->seen[u] ? scores[key * NV + u] : -INFINITY;
            top[u] = HIGHER(scores[key * NV + u], top[u]);
        }
    }
    FOR_VECTORS {
        decay[u] = panel->top[u] - top[u];
        to_shares(&decay[u]);
        panel->top[u] = top[u];
        sum[u] = 0.0f;
    }
    UNROLL_BY(2) for (key = 0; key < count; key++) {
        FOR_VECTORS {
            floatv share = scores[key * NV + u] - top[u];
            to_shares(&share);
            sum[u] += share;
            scores[key * NV + u] = share;
        }
    }
    FOR_VECTORS panel->sum[u] = panel->sum[u] * decay[u] + sum[u];

    __local floatv *weighted = panel->weighted;
    for (int d = 0; d + MR <= SIZE; d += MR, weighted += MR * NV, values += MR)
        MULTIPLY(weighted, MR, count, weighted[i * NV + u] * decay[u], values[s * SIZE + i], scores)
#if SIZE % MR
    MULTIPLY(weighted, SIZE % MR, count, weighted[i * NV + u] * decay[u], values[s * SIZE + i], scores)
#endif
}

HOT void row_block(ATTENTION_PARAMETERS(), __local Panel *panels, __local floatv *scores, __local float *room, int id) {
    // Long and short blocks of causal rows take turns, so that any run of work-items has as much work as another.
    const int g = id / ROW_BLOCKS, turn = id % ROW_BLOCKS;
    const int m0 = (turn % 2 ? turn / 2 : ROW_BLOCKS - 1 - turn / 2) * BM;
    const int rows = min(BM, ROWS - m0), used_panels = CEIL_DIV(rows, NR), in_use = IN_USE(g);
    for (int m = 0; m < used_panels * NR; m++) {
        __local Panel *panel = panels + m / NR;
        const int row = min(m0 + m, ROWS - 1);
        for (int d = 0; d < SIZE; d++)
            ((__local float *)panel->queries)[d * NR + m % NR] = scale * LOAD(q, Q_AT(g, row) + d);
        ((__local int *)panel->seen)[m % NR] = SEEN(row, in_use);
    }
    for (__local Panel *panel = panels; panel < panels + used_panels; panel++) {
        for (int at = 0; at < SIZE * NV; at++) panel->weighted[at] = 0.0f;
        FOR_VECTORS panel->top[u] = NO_TOP;
        FOR_VECTORS panel->sum[u] = 0.0f;
    }

    const int end = MOST_SEEN(m0, m0 + rows - 1, in_use);
    for (int n0 = FIRST_SEEN(m0, m0 + rows - 1, in_use); n0 < end; n0 += BN) {
        const Operand keys = operand(ATTENTION_NAMES, true, g, n0, min(BN, end - n0), room);
        const Operand values = operand(ATTENTION_NAMES, false, g, n0, min(BN, end - n0), room + BN * SIZE);
        for (int at = 0; at < used_panels; at++) {
            const int first = m0 + at * NR, count = min(BN, MOST_SEEN(first, min(first + NR, ROWS) - 1, in_use) - n0);
            if (count > 0) step_panel(ATTENTION_NAMES, panels + at, scores, keys, values, g, first, n0, count);
        }
    }

    for (int m = 0; m < rows; m++) {
        __local const Panel *panel = panels + m / NR;
        const float share = SHARE(((__local const float *)panel->sum)[m % NR]);
        for (int d = 0; d < SIZE; d++)
            STORE(y, Y_AT(g, m0 + m) + d, ((__local const float *)panel->weighted)[d * NR + m % NR] * share);
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void across(ATTENTION_PARAMETERS(restrict)) {
    __local Panel panels[PANELS];
    __local floatv scores[BN * NV], room[COPIES ? CEIL_DIV(2 * BN * SIZE, VW) : 1];
    row_block(ATTENTION_NAMES, panels, scores, (__local float *)room, get_global_id(0));
}

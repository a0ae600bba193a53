// On NVIDIA's matrix units, from compute capability 8.0. A group takes BM rows, WM for each warp, and steps through its
// part of the keys BN at a time. Local memory holds the queries, a step of k and a step of v, as rows of 16-byte
// pieces. v is copied while the scores are multiplied, and the next k while the shares are. For float32, see split.h.
#include "fragments.h"
#include "split.h"

#define THREADS (BM / WM * 32)
#define PIECE (16 / (int)sizeof(real))
#define PADDED (CEIL_DIV(SIZE, 32) * 32)
#define PIECES (PADDED / PIECE)
// These pitches avoid bank conflicts.
#define K_PITCH (PIECES | 4)
#define V_PITCH (PIECES + 1)
#define ROW_BLOCKS CEIL_DIV(ROWS, BM)
#define BLOCKS (WM / 16)
#define FOR_BLOCKS UNROLL for (int b = 0; b < BLOCKS; b++)

// Starts to copy `count` rows of matrix g, from `first` on. Rows from `end` on, and elements past SIZE, are zero.
#define ORDER(tile, pitch, tensor, ROW_AT, first, count, end)                                              \
    UNROLL for (uint before = 0; before < (count) * PIECES; before += THREADS) {                           \
        const uint id = before + get_local_id(0) % THREADS, row = id / PIECES, piece = id % PIECES;        \
        const bool present = (int)((first) + row) < (end) && piece * PIECE < SIZE;                         \
        __global const real *from = tensor + (present ? ROW_AT(g, (first) + row) + piece * PIECE : 0);     \
        if (row < (count)) copy_piece(LOCAL_ADDRESS(tile + row * (pitch) + piece), from, present);         \
    }

#define AWAIT_COPIES()                                  \
    asm volatile("cp.async.wait_all;" ::: "memory");    \
    barrier(CLK_LOCAL_MEM_FENCE);

// sums += left * right for a 16 x 8 block.
#define MMA(shape_and_types, sums, left, right)                                                      \
    asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"((sums)[0]), "+f"((sums)[1]), "+f"((sums)[2]), "+f"((sums)[3])                         \
        : "r"((left).x), "r"((left).y), "r"((left).z), "r"((left).w), "r"((right).x), "r"((right).y))

// A lane has two registers of each of its rows or columns. Which terms of a sum they hold does not matter, so long as
// the operands agree. A right operand serves two instructions, and `second` chooses between them.
#if CK_FLOAT16
typedef uint4 Operand;
#define OPERAND(four, is_left) (four)
INLINE void multiply(float *sums, float *rest, Operand left, Operand right, bool second) {
    const uint2 column = second ? right.hi : right.lo;
    MMA("m16n8k16.row.col.f32.f16.f16.f32", sums, left, column);
}
#else
typedef Split Operand;
#define OPERAND split
INLINE void multiply(float *sums, float *rest, Operand left, Operand right, bool second) {
    const uint2 high = second ? right.high.hi : right.high.lo, its_rest = second ? right.rest.hi : right.rest.lo;
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32", sums, left.high, high);
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", rest, left.rest, its_rest);
}
#endif

INLINE void multiply_keys(float scores[BLOCKS][BN / 2], __local const uint4 *queries, __local const uint4 *keys) {
    const uint own = LANE / 4 * K_PITCH + LANE % 4;
    float rest[BLOCKS][BN / 2];
    FOR_BLOCKS FOR_SCORES scores[b][i] = rest[b][i] = 0.0f;
    UNROLL for (int piece = 0; piece < CEIL_DIV(SIZE, PIECE); piece += 4) {
        Operand left[BLOCKS][2];
        FOR_BLOCKS {
            const uint4 upper = queries[own + 16 * b * K_PITCH + piece];
            const uint4 lower = queries[own + (16 * b + 8) * K_PITCH + piece];
            left[b][0] = OPERAND((uint4)(upper.x, lower.x, upper.y, lower.y), true);
            left[b][1] = OPERAND((uint4)(upper.z, lower.z, upper.w, lower.w), true);
        }
        UNROLL for (int key = 0; key < BN; key += 8) {
            const Operand right = OPERAND(keys[own + key * K_PITCH + piece], false);
            UNROLL for (int c = 0; c < 2; c++)
                FOR_BLOCKS multiply(scores[b] + key / 2, rest[b] + key / 2, left[b][c], right, c);
        }
    }
    if (!CK_FLOAT16) FOR_BLOCKS FOR_SCORES scores[b][i] += rest[b][i];
}

// ELEMENT_OF(i) is the element of a head that a lane's weighted sum i belongs to.
#if CK_FLOAT16
#define ELEMENT_OF(i) (KEY_OF(i) + LANE % 4 * 2)

INLINE void multiply_values(float weighted[BLOCKS][PADDED / 2], float decay[BLOCKS][2], float shares[BLOCKS][BN / 2],
                            __local const uint4 *values) {
    __local const uint4 *own = values + LANE % 16 * V_PITCH + LANE / 16;
    FOR_BLOCKS UNROLL for (int i = 0; i < PADDED / 2; i++) weighted[b][i] *= decay[b][ROW_OF(i)];
    UNROLL for (int key = 0; key < BN; key += 16) {
        UNROLL for (int d = 0; d < SIZE; d += 16) {
            const uint4 right = load_matrices(LOCAL_ADDRESS(own + key * V_PITCH + d / 8), true);
            UNROLL for (int c = 0; c < 2; c++)
                FOR_BLOCKS multiply(weighted[b] + d / 2 + 4 * c, 0, as_halves(shares[b] + key / 2), right, c);
        }
    }
}
#else
#define ELEMENT_OF(i) ((i) / 16 * 32 + LANE % 4 * 8 + (i) % 2 * 4 + (i) / 4 % 4)

// The four floats of a piece are columns of four different blocks.
INLINE void multiply_values(float weighted[BLOCKS][PADDED / 2], float decay[BLOCKS][2], float shares[BLOCKS][BN / 2],
                            __local const uint4 *values) {
    Split left[BLOCKS][BN / 8];
    FOR_BLOCKS UNROLL for (int i = 0; i < BN / 8; i++) left[b][i] = split_shares(shares[b] + 4 * i);
    UNROLL for (int d = 0; d < PADDED; d += 32) {
        float sums[BLOCKS][16], rest[BLOCKS][16];
        FOR_BLOCKS UNROLL for (int i = 0; i < 16; i++) sums[b][i] = rest[b][i] = 0.0f;
        UNROLL for (int key = 0; key < BN; key += 8) {
            __local const uint4 *own = values + (key + LANE % 4 * 2) * V_PITCH + d / 4 + LANE / 4;
            const uint4 even = own[0], odd = own[V_PITCH];
            const Split right[2] = {split((uint4)(even.x, odd.x, even.y, odd.y), false),
                                    split((uint4)(even.z, odd.z, even.w, odd.w), false)};
            UNROLL for (int c = 0; c < 4; c++)
                FOR_BLOCKS multiply(sums[b] + 4 * c, rest[b] + 4 * c, left[b][key / 8], right[c / 2], c % 2);
        }
        FOR_BLOCKS UNROLL for (int i = 0; i < 16; i++)
            weighted[b][d / 2 + i] = fma(weighted[b][d / 2 + i], decay[b][ROW_OF(i)], sums[b][i] + rest[b][i]);
    }
}
#endif

// Stores a block of 16 rows, or leaves them for join_parts.
INLINE void deliver_block(ATTENTION_PARAMETERS(), const float *weighted, const Softmax *rows, int part, int g, int m0) {
    if (CK_FLOAT16 && SPLIT == 1) {
        store_halves(ATTENTION_NAMES, weighted, rows, g, m0);
        return;
    }
    FOR_BOTH_ROWS {
        const int row = m0 + LANE / 4 + 8 * r;
        const float sum = whole_sum(rows, r);
        UNROLL for (int i = 0; i < PADDED / 2; i++) {
            if (ROW_OF(i) != r || row >= ROWS || (SIZE < PADDED && ELEMENT_OF(i) >= SIZE)) continue;
            if (SPLIT > 1) {
                deliver(ATTENTION_NAMES, part, g, row, ELEMENT_OF(i), weighted[i], NATURAL(rows->top[r]), sum);
            } else if (i % 16 < 4) {
                const float4 four = {weighted[i], weighted[i + 4], weighted[i + 8], weighted[i + 12]};
                STORE4(y, Y_AT(g, row) + ELEMENT_OF(i), four * SHARE(sum));
            }
        }
    }
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void mma(ATTENTION_PARAMETERS(restrict)) {
    __local uint4 queries[BM * K_PITCH], keys[BN * K_PITCH], values[BN * V_PITCH];
    const uint group = get_group_id(0);
    const int part = group % SPLIT, g = group / (SPLIT * ROW_BLOCKS);
    // The last rows come first, since they see the most keys.
    const int m0 = (ROW_BLOCKS - 1 - group / SPLIT % ROW_BLOCKS) * BM;
    const int own = m0 + from_first_lane(get_local_id(0) / 32) * WM;
    const int in_use = IN_USE(g);
    int first, end;
    SET_PART(first, end, part, BN, m0, min(m0 + BM, ROWS) - 1, in_use)
    const int own_end = own < ROWS ? MOST_SEEN(own, min(own + WM, ROWS) - 1, in_use) : 0;
    ORDER(queries, K_PITCH, q, Q_AT, m0, BM, ROWS)
    ORDER(keys, K_PITCH, k, K_AT, first, BN, end)

    Softmax rows[BLOCKS];
    float weighted[BLOCKS][PADDED / 2];
    FOR_BLOCKS {
        rows[b] = new_softmax();
        UNROLL for (int i = 0; i < PADDED / 2; i++) weighted[b][i] = 0.0f;
    }
    _Pragma("unroll 1") for (int n0 = first; n0 < end; n0 += BN) {
        float scores[BLOCKS][BN / 2], decay[BLOCKS][2];
        AWAIT_COPIES()
        ORDER(values, V_PITCH, v, V_AT, n0, BN, end)
        if (n0 < own_end) {
            multiply_keys(scores, queries + (own - m0) * K_PITCH, keys);
            FOR_BLOCKS {
                scale_and_mask(scores[b], mask, scale, g, own + 16 * b, n0);
                hide_unseen(scores[b], own + 16 * b, n0, in_use);
                to_shares(scores[b], &rows[b], decay[b], scale);
            }
        }
        AWAIT_COPIES()
        if (n0 + BN < end) ORDER(keys, K_PITCH, k, K_AT, n0 + BN, BN, end)
        if (n0 < own_end) multiply_values(weighted, decay, scores, values);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");  // a part with no keys has not waited yet
    FOR_BLOCKS deliver_block(ATTENTION_NAMES, weighted[b], &rows[b], part, g, own + 16 * b);
}

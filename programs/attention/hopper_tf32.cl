// float32 on Hopper's matrix units (see split.h). A group takes BM rows, 64 for each warpgroup, in steps of BN keys.
// Local memory holds three tiles: the queries, a step of k, and a step of v transposed. A line of a tile has the high
// parts of all terms of a sum and then their rests, cut into swizzled slabs of 128 bytes (see hopper/instructions.h).
//
// The whole group splits v while the scores are multiplied, and the next k while the shares are. A piece of four
// floats is fetched to registers half a step before it is split, and a work-item has one in each of TURNS turns.
#include "split.h"
#include "wgmma.h"

#define THREADS (2 * BM)
#define ROW_BLOCKS CEIL_DIV(ROWS, BM)
#define KEYS_START (8 * BM * SIZE)
#define VALUES_START (KEYS_START + 8 * BN * SIZE)
#define PIECES (BN * SIZE / 4)
#define TURNS CEIL_DIV(PIECES, THREADS)
#define FOR_TURNS UNROLL for (int turn = 0; turn < TURNS; turn++)
// A work-item's piece in a turn, and its place among rows of `length` pieces. The compiler folds these forms best.
#define OWN_PIECE(turn) ((turn) * THREADS + id)
#define DOWN(turn, length) \
    (THREADS % (length) ? OWN_PIECE(turn) / (length) : id / (length) + (turn) * THREADS / (length))
#define ACROSS(turn, length) ((THREADS % (length) ? OWN_PIECE(turn) : id) % (length))
#define IN_STEP(turn) (((turn) + 1) * THREADS <= PIECES || OWN_PIECE(turn) < PIECES)

// The offset of a byte of the first line, in a tile of so many lines.
#define OFFSET(lines, byte) ((byte) / 128 * (lines) * 128 + (byte) % 128)
#define OPERAND(tile, lines, byte) descriptor(tile, OFFSET(lines, byte), true)

// Splits a piece into a tile whose sums have so many terms.
INLINE void put(uint tile, uint lines, uint terms, uint line, uint piece, uint4 four, bool is_left) {
    const Split parts = split(four, is_left);
    UNROLL for (int is_rest = 0; is_rest < 2; is_rest++) {
        const uint byte = 16 * piece + is_rest * 4 * terms;
        const uint to = tile + byte / 128 * lines * 128 + SWIZZLED(line, byte % 128);
        const uint4 part = is_rest ? parts.rest : parts.high;
        asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};"
                     ::"r"(to), "r"(part.x), "r"(part.y), "r"(part.z), "r"(part.w) : "memory");
    }
}

// These loads are not marked as read-only, or the assembler would put them off until their use, past a barrier.
#define IF_PRESENT(load) "{ .reg .pred present; setp.ne.u32 present, %[present], 0; @present " load ", [%[from]]; }"

// A piece of k is four elements of one key. Keys from `end` on are zero.
INLINE uint4 fetch_keys(__global const float *k, int g, int n0, int end, uint id, int turn) {
    const int key = DOWN(turn, SIZE / 4);
    __global const float *own = k + K_AT(g, n0) + ((size_t)key * K_ROW + 4 * ACROSS(turn, SIZE / 4));
    const uint present = IN_STEP(turn) && key < end - n0;
    uint x = 0, y = 0, z = 0, w = 0;
    asm volatile(IF_PRESENT("ld.global.v4.u32 {%0, %1, %2, %3}")
                 : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : [present] "r"(present), [from] "l"(own) : "memory");
    return (uint4)(x, y, z, w);
}

INLINE void put_keys(uint base, uint4 four, uint id, int turn) {
    if (IN_STEP(turn)) put(base + KEYS_START, BN, SIZE, DOWN(turn, SIZE / 4), ACROSS(turn, SIZE / 4), four, false);
}

// A piece of v is one element of the even keys among eight, or of the odd ones.
INLINE uint4 fetch_values(__global const float *v, int g, int n0, int end, uint id, int turn) {
    const int key = DOWN(turn, SIZE) / 2 * 8 + DOWN(turn, SIZE) % 2;
    __global const float *own = v + V_AT(g, n0) + ((size_t)key * V_ROW + ACROSS(turn, SIZE));
    uint four[4] = {0, 0, 0, 0};
    UNROLL for (int e = 0; e < 4; e++, own += 2 * V_ROW) {
        const uint present = IN_STEP(turn) && key + 2 * e < end - n0;
        asm volatile(IF_PRESENT("ld.global.u32 %0")
                     : "+r"(four[e]) : [present] "r"(present), [from] "l"(own) : "memory");
    }
    return (uint4)(four[0], four[1], four[2], four[3]);
}

INLINE void put_values(uint base, uint4 four, uint id, int turn) {
    if (IN_STEP(turn)) put(base + VALUES_START, SIZE, BN, ACROSS(turn, SIZE), DOWN(turn, SIZE), four, false);
}

INLINE void put_queries(uint base, __global const float *q, int g, int m0, uint id) {
    uint4 fetched[SIZE / 8];
    UNROLL for (int turn = 0; turn < SIZE / 8; turn++) {
        const int row = DOWN(turn, SIZE / 4), d = ACROSS(turn, SIZE / 4) * 4;
        fetched[turn] = as_uint4(LOAD4(q, Q_AT(g, min(m0 + row, ROWS - 1)) + d));
    }
    UNROLL for (int turn = 0; turn < SIZE / 8; turn++)
        put(base, BM, SIZE, DOWN(turn, SIZE / 4), ACROSS(turn, SIZE / 4), fetched[turn], true);
}

// A sum of so many terms takes terms / 4 instructions. The rests go first, and so lose no bits. These are the
// instructions that one turn of splitting runs beside.
#define FOR_INSTRUCTIONS(terms, turn) \
    UNROLL for (int n = (turn) * (terms) / 4 / TURNS; n < ((turn) + 1) * (terms) / 4 / TURNS; n++)
#define BYTE_OF(n, terms) (((n) + (terms) / 8) % ((terms) / 4) * 32)
#define BF16 "k16.f32.bf16.bf16"
#define TF32 "k8.f32.tf32.tf32"

INLINE void multiply_keys(float *scores, uint queries, uint keys, int n) {
    const ulong left = OPERAND(queries, BM, BYTE_OF(n, SIZE)), right = OPERAND(keys, BN, BYTE_OF(n, SIZE));
    if (n == 0 || n == SIZE / 8) BEGIN_PRODUCTS();
    if (n == 0) {
        MULTIPLY_TILES(scores, BN, BF16, left, right, "0, 1, 1, 0, 0");
    } else if (n < SIZE / 8) {
        MULTIPLY_TILES(scores, BN, BF16, left, right, "1, 1, 1, 0, 0");
    } else {
        MULTIPLY_TILES(scores, BN, TF32, left, right, "1, 1, 1");
    }
}

INLINE void multiply_values(float *sums, const Split *shares, uint values, int n) {
    const ulong right = OPERAND(values, SIZE, BYTE_OF(n, BN));
    if (n == 0 || n == BN / 8) BEGIN_PRODUCTS();
    if (n == 0) {
        MULTIPLY_REGISTERS(sums, SIZE, BF16, shares[0].rest, right, "0, 1, 1, 0");
    } else if (n < BN / 8) {
        MULTIPLY_REGISTERS(sums, SIZE, BF16, shares[n].rest, right, "1, 1, 1, 0");
    } else {
        MULTIPLY_REGISTERS(sums, SIZE, TF32, shares[n - BN / 8].high, right, "1, 1, 1");
    }
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void hopper_tf32(ATTENTION_PARAMETERS(restrict)) {
    __local uchar memory[VALUES_START + 8 * BN * SIZE] __attribute__((aligned(1024)));
    const uint base = LOCAL_ADDRESS(memory), warp = from_first_lane(get_local_id(0) / 32);
    const uint group = get_group_id(0);
    uint id = get_local_id(0) % THREADS;
    // The last rows come first, since they see the most keys.
    const int g = group / ROW_BLOCKS, m0 = (ROW_BLOCKS - 1 - group % ROW_BLOCKS) * BM, own = m0 + 16 * warp;
    const int in_use = IN_USE(g), last = min(m0 + BM, ROWS) - 1;
    const int first = FIRST_SEEN(m0, last, in_use), end = MOST_SEEN(m0, last, in_use);

    uint4 first_keys[TURNS], fetched[TURNS];
    FOR_TURNS first_keys[turn] = fetch_keys(k, g, first, end, id, turn);
    FOR_TURNS fetched[turn] = fetch_values(v, g, first, end, id, turn);
    put_queries(base, q, g, m0, id);
    FOR_TURNS put_keys(base, first_keys[turn], id, turn);
    publish_local_writes();

    Softmax rows = new_softmax();
    float weighted[SIZE / 2];
    UNROLL for (int i = 0; i < SIZE / 2; i++) weighted[i] = 0.0f;
    _Pragma("unroll 1") for (int n0 = first; n0 < end; n0 += BN) {
        float scores[BN / 2], decay[2];
        FORGET(scores, BN);
        // Addresses are worked out afresh, since there are no registers to keep them in.
        const uint keys = from_first_lane(base + KEYS_START), queries = keys - KEYS_START + warp / 4 * 64 * 128;
        id = fresh_id() % THREADS;
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_TURNS {
            FOR_INSTRUCTIONS(SIZE, turn) multiply_keys(scores, queries, keys, n);
            put_values(base, fetched[turn], id, turn);
        }
        publish_local_writes();
        FOR_TURNS fetched[turn] = fetch_keys(k, g, n0 + BN, end, id, turn);
        COMMIT_PRODUCTS();
        AWAIT(scores, BN, 0);

        scale_and_mask(scores, mask, scale, g, own, n0);
        hide_unseen(scores, own, n0, in_use);
        to_shares(scores, &rows, decay, scale);
        Split shares[BN / 8];
        UNROLL for (int i = 0; i < BN / 8; i++) shares[i] = split_shares(scores + 4 * i);

        float sums[SIZE / 2];
        FORGET(sums, SIZE);
        id = fresh_id() % THREADS;
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_TURNS {
            FOR_INSTRUCTIONS(BN, turn) multiply_values(sums, shares, keys + VALUES_START - KEYS_START, n);
            put_keys(base, fetched[turn], id, turn);
        }
        publish_local_writes();
        FOR_TURNS fetched[turn] = fetch_values(v, g, n0 + BN, end, id, turn);
        COMMIT_PRODUCTS();
        AWAIT(sums, SIZE, 0);
        UNROLL for (int i = 0; i < SIZE / 2; i++) weighted[i] = fma(weighted[i], decay[ROW_OF(i)], sums[i]);
    }

    FOR_BOTH_ROWS {
        const float sum = whole_sum(&rows, r), share = SHARE(sum);
        if (own + LANE / 4 + 8 * r >= ROWS) continue;
        __global float2 *pairs = (__global float2 *)(y + Y_AT(g, OWN_ROW(own, r))) + LANE % 4;
        UNROLL for (int i = 0; i < SIZE / 2; i += 4)
            pairs[i] = (float2)(weighted[i + 2 * r], weighted[i + 2 * r + 1]) * share;
    }
}

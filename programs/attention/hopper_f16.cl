// float16 on Hopper. Groups are persistent. A job is BM rows, 64 for each warpgroup, and is taken in steps of BN keys.
// Local memory holds a ring of STAGES tiles of k and another of v, which the copy engine fills. Then each warp has a
// box for its next queries and one for its next step of the mask. All are slabs of 64 columns, swizzled (see hopper/instructions.h).
//
// Queries, scores and shares stay in registers. A step's scores are multiplied together with the shares of the step
// before, even of another job, so the matrix units work during the softmax. With TURNS, warpgroups take turns at them.
#include "wgmma.h"

#define WARPS (BM / 16)
#define WARPGROUPS (BM / 64)
#define SLABS CEIL_DIV(SIZE, 64)
#define TILE_BYTES (SLABS * BN * 128)
#define BOXED_MASK (MASK && !CACHE && KEYS % 8 == 0)  // otherwise its rows are not aligned
#define BOX_BYTES(columns) (CEIL_DIV(columns, 64) * 16 * 128)
#define BOXES_BYTES (BOX_BYTES(SIZE) + BOXED_MASK * BOX_BYTES(BN))
#define BOXES_START (2 * STAGES * TILE_BYTES)
#define BARRIERS_START (BOXES_START + WARPS * BOXES_BYTES)
#define ROW_BLOCKS CEIL_DIV(ROWS, BM)
#define JOBS (MATRICES * ROW_BLOCKS)

// ---- Steps

typedef struct {
    uint count;  // of the group's earlier jobs
    bool exists, starts_job;
    int g, m0, n0, end, in_use;
} Step;

// Long and short causal jobs alternate, and a group takes RUN of them in a row, so that all have as much work.
INLINE Step first_step(__global const int *used, uint count) {
    const uint number = (count / RUN * get_num_groups(0) + get_group_id(0)) * RUN + count % RUN;
    const uint turn = number % ROW_BLOCKS, block = turn % 2 ? turn / 2 : ROW_BLOCKS - 1 - turn / 2;
    Step step = {count, number < JOBS, true, min(number / ROW_BLOCKS, MATRICES - 1u), block * BM};
    step.in_use = IN_USE(step.g);
    step.end = MOST_SEEN(step.m0, min(step.m0 + BM, ROWS) - 1, step.in_use);
    // No tile may pass the keys in use. So the first starts early, where the copy engine reads zeros.
    step.n0 = CACHE ? step.in_use - max(CEIL_DIV(step.in_use, BN), 1) * BN : 0;
    const int first = FIRST_SEEN(step.m0, min(step.m0 + BM, ROWS) - 1, step.in_use);
    if (first > 0) step.n0 += (first - step.n0) / BN * BN;
    return step;
}

INLINE Step following(__global const int *used, Step step) {
    if (KEYS <= BN || step.n0 + BN >= step.end) return first_step(used, step.count + 1);
    step.n0 += BN;
    step.starts_job = false;
    return step;
}

// ---- The rings. Tile number n is in stage n % STAGES, which has a `full` barrier and an `empty` one.

enum { OF_K, OF_V };
#define TILE(base, of, n) ((base) + ((of) * STAGES + (n) % STAGES) * TILE_BYTES)
#define FULL(base, of, n) ((base) + BARRIERS_START + ((of) * STAGES + (n) % STAGES) * 16)
#define EMPTY(base, of, n) (FULL(base, of, n) + 8)
// The copy engine sees k as so many matrices of KEYS rows of K_ROW elements, and v likewise.
#define MAPPED_MATRICES ((K_AT(MATRICES - 1, 0) / K_ROW) / KEYS + 1)
#define PARITY(n) ((n) / STAGES % 2)

// A warp orders the tile of the step `ahead`, which is number n, and moves on.
INLINE void order_tile(__global const int *used, Step *ahead, __global const uchar *map, uint base, uint of, uint n) {
    if (!ahead->exists) return;
    await_phase(EMPTY(base, of, n), PARITY(n) ^ 1);
    if (LANE == 0) {
        const uint of_k = K_AT((uint)ahead->g, 0), of_v = V_AT((uint)ahead->g, 0);
        const int matrix = of == OF_K ? of_k / (KEYS * K_ROW) : of_v / (KEYS * V_ROW);
        const int column = of == OF_K ? of_k % K_ROW : of_v % V_ROW;
        arrive_expecting(FULL(base, of, n), TILE_BYTES);
        UNROLL for (int slab = 0; slab < SLABS; slab++) {
            const uint to = TILE(base, of, n) + slab * BN * 128;
            copy_box_in(to, map, 2 * (column + 64 * slab), ahead->n0, matrix, FULL(base, of, n));
        }
    }
    sync_warp();
    *ahead = following(used, *ahead);
}

INLINE void release_tile(uint base, uint of, uint n) {
    if (LANE == 0) arrive(EMPTY(base, of, n));
}

// ---- The boxes. Each step closes one group of copies for the queries, and one more for a boxed mask.

// The place of the eight halves from `column` on, in a slab.
#define IN_BOX(box, slab, row, column) ((box) + (slab) * 16 * 128 + SWIZZLED(row, 2 * (column)))
#define CLOSE_COPIES() asm volatile("cp.async.commit_group;" ::: "memory")

// Starts a warp's copies to a box. The expression `from` has the address of the eight halves at `row` and `column`.
#define FILL_BOX(box, columns, from)                                                                     \
    UNROLL for (uint i = 0, lane = fresh_id() % 32; i < 4 * CEIL_DIV(columns, 64); i++) {                   \
        const int row = i % 4 * 4 + lane / 8, column = i / 4 * 64 + lane % 8 * 8;                        \
        if ((columns) % 64 == 0 || column < (columns)) copy_piece(IN_BOX(box, i / 4, row, lane % 8 * 8), from, true); \
    }

INLINE void order_queries(uint box, __global const real *q, Step step, int own) {
    if (step.exists) FILL_BOX(box, SIZE, q + Q_AT(step.g, min(step.m0 + own + row, ROWS - 1)) + column)
}

INLINE void order_mask(uint box, __global const real *mask, Step step, int own) {
    if (!BOXED_MASK) return;
    if (step.exists)
        FILL_BOX(box, BN, mask + MASK_AT(step.g, min(step.m0 + own + row, ROWS - 1), min(step.n0 + column, KEYS - 8)))
    CLOSE_COPIES();
}

// Reads a box as eight halves at a time, in the order of the scores, once its copies are done.
#define READ_BOX(eights, box, columns)                                                               \
    asm volatile("cp.async.wait_group %0;" ::"n"(BOXED_MASK) : "memory");                            \
    sync_warp();                                                                                     \
    UNROLL for (uint i = 0, lane = fresh_id() % 32; i < (columns) / 16; i++)                            \
        eights[i] = load_matrices(IN_BOX(box, i / 4, lane % 16, i % 4 * 16 + lane / 16 * 8), false); \
    sync_warp();

// ---- The products, whose left operands are in registers

#define F16 "k16.f32.f16.f16"

INLINE void multiply_keys(float *scores, const uint4 *queries, uint base, uint n) {
    const uint tile = TILE(base, OF_K, n);
    FORGET(scores, BN);
    BEGIN_PRODUCTS();
    MULTIPLY_REGISTERS(scores, BN, F16, queries[0], descriptor(tile, 0, true), "0, 1, 1, 0");
    UNROLL for (int d = 16; d < SIZE; d += 16) {
        const ulong keys = descriptor(tile, d / 64 * BN * 128 + d % 64 * 2, true);
        MULTIPLY_REGISTERS(scores, BN, F16, queries[d / 16], keys, "1, 1, 1, 0");
    }
    COMMIT_PRODUCTS();
}

INLINE void multiply_values(float *weighted, const uint4 *shares, uint base, uint n) {
    const uint longer_slabs = (BN - 64) * 128 << 16;  // a descriptor's distance between slabs is for 64 lines
    await_phase(FULL(base, OF_V, n), PARITY(n));
    BEGIN_PRODUCTS();
    UNROLL for (int key = 0; key < BN; key += 16) {
        const ulong values = descriptor(TILE(base, OF_V, n), key * 128 + longer_slabs, false);
        MULTIPLY_REGISTERS(weighted, SIZE, F16, shares[key / 16], values, "1, 1, 1, 1");
    }
    COMMIT_PRODUCTS();
}

// Named barrier 1 + w gives warpgroup w its turn.
INLINE void await_turn(uint warpgroup) {
    if (TURNS) asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
}

INLINE void pass_turn(uint warpgroup) {
    if (TURNS) asm volatile("bar.arrive %0, 256;" ::"r"(1 + (warpgroup + 1) % WARPGROUPS) : "memory");
}

// Turns a step's products into shares.
INLINE void weigh(ATTENTION_PARAMETERS(), float *scores, Softmax *rows, float *decay, uint mask_box, Step step,
                  int own) {
#if BOXED_MASK
    uint4 eights[BN / 16];
    READ_BOX(eights, mask_box, BN)
    order_mask(mask_box, mask, following(used, step), own);
    FOR_SCORES {
        const Lanes added = {widen8(eights[i / 8])};
        scores[i] = masked(CAPPED(scale * scores[i]), added.lane[i % 8]);
    }
#else
    scale_and_mask(scores, mask, scale, step.g, step.m0 + own, step.n0);
#endif
    hide_unseen(scores, step.m0 + own, step.n0, step.in_use);
    to_shares(scores, rows, decay, scale);
    FOR_SCORES asm volatile("" : "+f"(scores[i]));  // all this comes before the wait for the weighted sums
}

__kernel __attribute__((reqd_work_group_size(2 * BM, 1, 1)))
void hopper_f16(ATTENTION_PARAMETERS(restrict), __global uchar *maps) {
    __local uchar memory[BARRIERS_START + 32 * STAGES] __attribute__((aligned(1024)));
    const uint base = from_first_lane(LOCAL_ADDRESS(memory)), warp = from_first_lane(get_local_id(0) / 32);
    const uint query_box = base + BOXES_START + warp * BOXES_BYTES, mask_box = query_box + BOX_BYTES(SIZE);
    const int own = 16 * warp;  // the warp's first row in a job

    Step step = first_step(used, 0), ahead = step;
    order_queries(query_box, q, step, own);
    CLOSE_COPIES();
    order_mask(mask_box, mask, step, own);

    // The last two warps order the tiles of k and of v, each through a map of its own.
    const bool orders = warp >= WARPS - 2;
    const uint of = warp % 2;
    __global uchar *map = maps + (2 * get_group_id(0) + of) * MAP_BYTES;
    if (orders) {
        if (LANE == 0) {
            UNROLL for (uint n = 0; n < STAGES; n++) {
                init_barrier(FULL(base, of, n), 1);
                init_barrier(EMPTY(base, of, n), WARPS);
            }
        }
        update_map(map, TILE(base, of, 0), of == OF_K ? k : v, 2 * (of == OF_K ? K_ROW : V_ROW), KEYS, MAPPED_MATRICES, BN);
        publish_local_writes();
        sync_warp();
        _Pragma("unroll 1") for (uint n = 0; n < STAGES - of; n++) order_tile(used, &ahead, map, base, of, n);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp / 4 == WARPGROUPS - 1) pass_turn(warp / 4);

    uint4 queries[SIZE / 16], shares[BN / 16];
    float scores[BN / 2], weighted[SIZE / 2], decay[2];
    Softmax rows = new_softmax();
    READ_BOX(queries, query_box, SIZE)
    order_queries(query_box, q, first_step(used, 1), own);
    CLOSE_COPIES();
    await_phase(FULL(base, OF_K, 0), 0);
    await_turn(warp / 4);
    multiply_keys(scores, queries, base, 0);
    pass_turn(warp / 4);
    AWAIT(scores, BN, 0);
    release_tile(base, OF_K, 0);
    weigh(ATTENTION_NAMES, scores, &rows, decay, mask_box, step, own);
    UNROLL for (int i = 0; i < SIZE / 2; i++) weighted[i] = 0.0f;

    uint n = 1;
    _Pragma("unroll 1") for (;; n++) {
        UNROLL for (int i = 0; i < BN / 16; i++) shares[i] = as_halves(scores + 8 * i);
        const Step next = following(used, step);
        if (!next.exists) break;
        if (next.starts_job) {
            READ_BOX(queries, query_box, SIZE)
            order_queries(query_box, q, first_step(used, next.count + 1), own);
        }
        CLOSE_COPIES();
        await_phase(FULL(base, OF_K, n), PARITY(n));
        await_turn(warp / 4);
        multiply_keys(scores, queries, base, n);
        multiply_values(weighted, shares, base, n - 1);
        pass_turn(warp / 4);
        if (orders) order_tile(used, &ahead, map, base, of, n + STAGES - 1 - of);

        const Softmax earlier = rows;
        if (next.starts_job) rows = new_softmax();
        AWAIT(scores, BN, 1);
        release_tile(base, OF_K, n);
        weigh(ATTENTION_NAMES, scores, &rows, decay, mask_box, next, own);
        AWAIT(weighted, SIZE, 0);
        release_tile(base, OF_V, n - 1);
        if (next.starts_job) {
            store_halves(ATTENTION_NAMES, weighted, &earlier, step.g, step.m0 + own);
            UNROLL for (int i = 0; i < SIZE / 2; i++) weighted[i] = 0.0f;
        } else {
            UNROLL for (int i = 0; i < SIZE / 2; i++) weighted[i] *= decay[ROW_OF(i)];
        }
        step = next;
    }

    multiply_values(weighted, shares, base, n - 1);
    AWAIT(weighted, SIZE, 0);
    store_halves(ATTENTION_NAMES, weighted, &rows, step.g, step.m0 + own);
    if (warp / 4 == 0) await_turn(0);  // takes the last turn that was passed on
}

// For GPUs with many registers, when rows are few. A group takes TM rows of one strip. A work-item takes four columns
// of it, and in each step one group of their weights. LANES work-items take as many groups side by side.
// A step's activations are widened once, into local memory. Meanwhile the next step is on its way through registers.
#include "ahead.h"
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

// Past the end of k, the last elements are read again and then left out.
#define FETCH(k0)                                                                                          \
    {                                                                                                      \
        FETCH_GROUP((k0) + lane * Q_GROUP)                                                                 \
        FOR_PIECES(next_x[j] = RAW_PIECE(x + min(m0 + row, M - 1u) * K + min((k0) + at, (uint)K - PIECE))) \
    }

// Adds the products of one group. For a single row, the scale and the offset are applied once, to their sum.
INLINE void multiply(float4 *sum, __local const float4 *activations, const uint4 *words, float4 scale, float4 offset) {
    float4 products = 0.0f;
    float total = 0.0f;
    UNROLL for (int quad = 0; quad < Q_GROUP / 4; quad++) {
        float4 weights[4];
        UNROLL for (int at = 0; at < 4; at++) {
            weights[at] = centred_level(words, 4 * quad + at);
            if (TM > 1) weights[at] = scaled_level(weights[at], scale, offset);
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
    DECLARE_NEXT_GROUP
    Piece next_x[PIECES];
    FETCH(0u)
    Q_FACTOR_IN_GROUP(THREADS)

    float4 sum[TM];
    FOR_OWN_ROWS sum[i] = 0.0f;
    UNROLL_BY(1) for (uint k0 = 0; k0 < K; k0 += BK) {
        FOR_PIECES(PUT_PIECE(room + (row * LANES + at / Q_GROUP) * PITCH + at % Q_GROUP / 4, next_x[j]))
        TAKE_GROUP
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

// For GPUs with many registers. A group takes BM rows, and steps through its part of the keys BN at a time. Each of the
// TEAMS teams has TM rows. Each of a team's LANES work-items has their scores for TN keys, and every LANES-th quad of
// their weighted sums.
//
// Both products pass through local memory in small stages, so that large blocks fit in 32 KiB. A stage of the first has
// DEPTH elements of the queries and of the keys. One of the second has LANES keys' shares and values. There is room
// for two stages, and the next one is on its way through registers while this one is multiplied.
#include "attention.h"
#include "gpu/raw.h"

#define THREADS (LANES * TEAMS)
#define BM (TEAMS * TM)
#define BN (LANES * TN)
#define DEPTH 16
#define QUADS (SIZE / 4)
#define OWN_QUADS CEIL_DIV(QUADS, LANES)
#define ROW_BLOCKS CEIL_DIV(ROWS, BM)
#define FOR_OWN_ROWS UNROLL for (int i = 0; i < TM; i++)
#define FOR_OWN_KEYS UNROLL for (int j = 0; j < TN; j++)
#define FOR_OWN_QUADS UNROLL for (int u = 0; u < OWN_QUADS; u++)
#define OWN_ROW(i) ((i) * TEAMS + team)

// In quads. Odd pitches start neighbouring rows in different banks.
#define DEPTH_PITCH (DEPTH / 4 + 1)
#define LANES_PITCH (LANES / 4 | 1)
#define KEYS_START (BM * DEPTH_PITCH)
#define VALUES_START (BM * LANES_PITCH)
#define KEYS_END (KEYS_START + BN * DEPTH_PITCH)
#define VALUES_END (VALUES_START + LANES * QUADS)

// Goes through a work-item's share of a block of `rows` by `elements`. Its piece n is in `row`, from element d on.
#define PIECES(rows, elements) CEIL_DIV((rows) * (elements) / PIECE, THREADS)
#define FOR_PIECES(rows, elements, body)                                                           \
    UNROLL for (uint n = 0; n < PIECES(rows, elements); n++) {                                     \
        const uint number = id + n * THREADS, across = (elements) / PIECE;                         \
        const int row = THREADS % across ? number / across : id / across + n * (THREADS / across); \
        const int d = (THREADS % across ? number : id) % across * PIECE;                           \
        if ((rows) * across % THREADS == 0 || row < (rows)) body;                                  \
    }
#define PUT(to, piece) PUT_PIECE((to) + d / 4, piece)

// Past the end, the last row or key is read again. Such a row is never stored, and such a key is hidden.
#define FETCH_OPERANDS(n0, d0)                                                                            \
    FOR_PIECES(BM, DEPTH, next_queries[n] = RAW_PIECE(q + Q_AT(g, min(m0 + row, ROWS - 1)) + d + (d0))) \
    FOR_PIECES(BN, DEPTH, next_keys[n] = RAW_PIECE(k + K_AT(g, min((n0) + row, end - 1)) + d + (d0)))
#define FETCH_VALUES(n0) \
    FOR_PIECES(LANES, SIZE, next_values[n] = RAW_PIECE(v + V_AT(g, min((n0) + row, end - 1)) + d))

INLINE void multiply_keys(float score[TM][TN], __local const float4 *stage, int team, int lane) {
    __local const float4 *queries = stage + team * DEPTH_PITCH, *keys = stage + KEYS_START + lane * DEPTH_PITCH;
    UNROLL for (int d = 0; d < DEPTH / 4; d++) {
        float4 key[TN];
        FOR_OWN_KEYS key[j] = keys[j * LANES * DEPTH_PITCH + d];
        FOR_OWN_ROWS {
            const float4 query = queries[i * TEAMS * DEPTH_PITCH + d];
            FOR_OWN_KEYS score[i][j] = plus_products(score[i][j], query, key[j]);
        }
    }
}

INLINE void multiply_values(float4 weighted[TM][OWN_QUADS], __local const float4 *stage, int team, int lane) {
    __local const float4 *all_shares = stage + team * LANES_PITCH, *values = stage + VALUES_START + lane;
    UNROLL_BY(1) for (int four = 0; four < LANES / 4; four++, all_shares++, values += 4 * QUADS) {
        float4 value[4][OWN_QUADS];
        FOR_OWN_QUADS {
            const int quad = QUADS % LANES ? min(u * LANES, QUADS - 1 - lane) : u * LANES;
            UNROLL for (int key = 0; key < 4; key++) value[key][u] = values[key * QUADS + quad];
        }
        FOR_OWN_ROWS {
            const float4 shares = all_shares[i * TEAMS * LANES_PITCH];
            FOR_OWN_QUADS weighted[i][u] = weighted[i][u] + shares.x * value[0][u] + shares.y * value[1][u] +
                                           shares.z * value[2][u] + shares.w * value[3][u];
        }
    }
}

// Gives every lane the combination of its team's `values`, row by row.
#define ACROSS_LANES(values, combine)                                                                           \
    FOR_OWN_ROWS ((__local float *)(by_lane + OWN_ROW(i) * LANES_PITCH))[lane] = values[i];                     \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                               \
    FOR_OWN_ROWS {                                                                                              \
        float4 quad = by_lane[OWN_ROW(i) * LANES_PITCH];                                                        \
        UNROLL for (int n = 1; n < LANES / 4; n++) quad = combine(quad, by_lane[OWN_ROW(i) * LANES_PITCH + n]); \
        FOLD_4(values[i], combine, quad)                                                                        \
    }

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void blocked(ATTENTION_PARAMETERS(restrict)) {
    __local float4 stages[2][KEYS_END > VALUES_END ? KEYS_END : VALUES_END], by_lane[BM * LANES_PITCH];
    // Four neighbours are two lanes of two teams, so that any read of local memory serves two of them.
    const uint id = get_local_id(0) % THREADS;
    const int lane = id / 2 % LANES, team = id % 2 + id / (2 * LANES) * 2;
    const int part = get_group_id(0) % SPLIT, g = get_group_id(0) / SPLIT % MATRICES;
    // The last rows come first, since they see the most keys.
    const int m0 = (ROW_BLOCKS - 1 - get_group_id(0) / (SPLIT * MATRICES)) * BM;
    const int in_use = IN_USE(g);
    int first, end;
    SET_PART(first, end, part, BN, m0, min(m0 + BM, ROWS) - 1, in_use)

    float top[TM], sum[TM];  // the sum is of this work-item's keys alone
    float4 weighted[TM][OWN_QUADS];
    FOR_OWN_ROWS {
        top[i] = NO_TOP;
        sum[i] = 0.0f;
        FOR_OWN_QUADS weighted[i][u] = 0.0f;
    }
    Piece next_queries[PIECES(BM, DEPTH)], next_keys[PIECES(BN, DEPTH)], next_values[PIECES(LANES, SIZE)];
    if (first < end) {
        FETCH_OPERANDS(first, 0)
    }

    int turn = 0;
    UNROLL_BY(1) for (int n0 = first; n0 < end; n0 += BN) {
        float score[TM][TN];
        FOR_OWN_ROWS FOR_OWN_KEYS score[i][j] = 0.0f;
        UNROLL_BY(1) for (int d0 = DEPTH; d0 <= SIZE; d0 += DEPTH) {
            __local float4 *stage = stages[turn ^= 1];
            FOR_PIECES(BM, DEPTH, PUT(stage + row * DEPTH_PITCH, next_queries[n]))
            FOR_PIECES(BN, DEPTH, PUT(stage + KEYS_START + row * DEPTH_PITCH, next_keys[n]))
            // The last stage fetches the next step's first. No compiler puts the loads off past the barrier.
            FETCH_OPERANDS(d0 < SIZE ? n0 : n0 + BN, d0 < SIZE ? d0 : 0)
            barrier(CLK_LOCAL_MEM_FENCE);
            multiply_keys(score, stage, team, lane);
        }
        FETCH_VALUES(n0)

        float highest[TM];
        FOR_OWN_ROWS {
            const int row = min(m0 + OWN_ROW(i), ROWS - 1);
            highest[i] = top[i];
            FOR_OWN_KEYS {
                const int key = n0 + j * LANES + lane;
                const bool is_seen = (!CAUSAL && !CACHE && KEYS % BN == 0) || SEES(row, key, in_use);
                score[i][j] = is_seen ? SCORE(score[i][j], g, row, key) : -INFINITY;
                highest[i] = fmax(highest[i], score[i][j]);
            }
        }
        ACROSS_LANES(highest, fmax)
        FOR_OWN_ROWS {
            const float decay = exponential(top[i] - highest[i]);
            top[i] = highest[i];
            sum[i] *= decay;
            FOR_OWN_QUADS weighted[i][u] *= decay;
        }

        FOR_OWN_KEYS {
            __local float4 *stage = stages[turn ^= 1];
            FOR_OWN_ROWS {
                const float share = exponential(score[i][j] - top[i]);
                sum[i] += share;
                ((__local float *)(stage + OWN_ROW(i) * LANES_PITCH))[lane] = share;
            }
            FOR_PIECES(LANES, SIZE, PUT(stage + VALUES_START + row * QUADS, next_values[n]))
            if (j + 1 < TN) FETCH_VALUES(n0 + (j + 1) * LANES)
            barrier(CLK_LOCAL_MEM_FENCE);
            if (n0 + j * LANES < end) multiply_values(weighted, stage, team, lane);
        }
    }

    ACROSS_LANES(sum, ADD)
    FOR_OWN_ROWS FOR_OWN_QUADS {
        const int row = m0 + OWN_ROW(i), d = (u * LANES + lane) * 4;
        if (row < ROWS && d < SIZE) deliver_quad(ATTENTION_NAMES, part, g, row, d, weighted[i][u], top[i], sum[i]);
    }
}

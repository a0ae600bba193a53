// For any GPU, when rows are few. A group takes TM rows and one part of the keys, and reads each key and value once,
// straight into registers. A team of LANES takes HELD keys at a time. Each lane has every LANES-th piece of those keys,
// of their values, of the queries and of the weighted sums. Only the sums across lanes pass through local memory.
#include "few_rows.h"
#include "gpu/raw.h"

#define TEAMS (WG / LANES)
#define BN (TEAMS * HELD)  // keys in a step
#define PIECES CEIL_DIV(SIZE, LANES * PIECE)  // of a row, in one lane
#define QUADS (PIECE / 4)
#define FOR_HELD UNROLL for (int j = 0; j < HELD; j++)
#define FOR_PIECES UNROLL for (int u = 0; u < PIECES; u++)
#define FOR_QUADS FOR_PIECES UNROLL for (int c = 0; c < QUADS; c++)
#define ELEMENT(u) (((u) * LANES + lane) * PIECE)
#define INSIDE(u) (SIZE % (LANES * PIECE) == 0 || ELEMENT(u) < SIZE)
#define PIECE_AT(u) (INSIDE(u) ? ELEMENT(u) : 0)

// One room serves first for each lane's products, as [row][key][lane], and last for each team's weighted sums.
#define PRODUCTS_PITCH (LANES + 1)
#define ROOM_QUADS CEIL_DIV(TM * (BN * PRODUCTS_PITCH > TEAMS * SIZE ? BN * PRODUCTS_PITCH : TEAMS * SIZE), 4)

__kernel __attribute__((reqd_work_group_size(WG, 1, 1)))
void teams(ATTENTION_PARAMETERS(restrict)) {
    __local float4 room[ROOM_QUADS];
    __local float scores[TM * BN], tops[TM][TEAMS], sums[TM][TEAMS];
    __local float *floats = (__local float *)room;
    const int id = get_local_id(0) % WG, lane = id % LANES, team = id / LANES;
    DECLARE_JOB(get_group_id(0), 8)

    float4 queries[TM][PIECES][QUADS], weighted[TM][PIECES][QUADS];
    float top[TM], sum[TM];
    FOR_OWN_ROWS {
        top[i] = NO_TOP;
        sum[i] = 0.0f;
        FOR_QUADS {
            const Piece piece = RAW_PIECE(q + Q_AT(job.g, min(job.m0 + i, ROWS - 1)) + PIECE_AT(u));
            queries[i][u][c] = INSIDE(u) ? QUAD_OF(piece, c) : 0.0f;
            weighted[i][u][c] = 0.0f;
        }
    }

    UNROLL_BY(1) for (int n0 = job.first; n0 < job.end; n0 += BN) {
        Piece keys[HELD][PIECES], values[HELD][PIECES];
        int held[HELD];  // past the end, the last key is read again and then hidden
        FOR_HELD held[j] = min(n0 + j * TEAMS + team, job.end - 1);
        FOR_HELD FOR_PIECES keys[j][u] = RAW_PIECE(k + K_AT(job.g, held[j]) + PIECE_AT(u));
        FOR_HELD FOR_PIECES values[j][u] = RAW_PIECE(v + V_AT(job.g, held[j]) + PIECE_AT(u));
        FOR_HELD FOR_OWN_ROWS {
            float product = 0.0f;
            FOR_QUADS product = plus_products(product, queries[i][u][c], QUAD_OF(keys[j][u], c));
            floats[(i * BN + j * TEAMS + team) * PRODUCTS_PITCH + lane] = product;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int place = id; place < TM * BN; place += WG) {
            const int row = min(job.m0 + place / BN, ROWS - 1), key = n0 + place % BN;
            float product = 0.0f;
            UNROLL_BY(IN_FLIGHT) for (int other = 0; other < LANES; other++)
                product += floats[place * PRODUCTS_PITCH + other];
            scores[place] = key < job.end && SEES(row, key, job.in_use) ? SCORE(product, job.g, row, key) : -INFINITY;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        float shares[TM][HELD];
        FOR_OWN_ROWS {
            float highest = top[i];
            FOR_HELD {
                shares[i][j] = scores[i * BN + j * TEAMS + team];
                highest = fmax(highest, shares[i][j]);
            }
            const float decay = exponential(top[i] - highest);
            top[i] = highest;
            sum[i] *= decay;
            FOR_QUADS weighted[i][u][c] *= decay;
            FOR_HELD sum[i] += shares[i][j] = exponential(shares[i][j] - highest);
        }
        FOR_HELD FOR_QUADS {
            const float4 value = QUAD_OF(values[j][u], c);
            FOR_OWN_ROWS weighted[i][u][c] += shares[i][j] * value;
        }
    }

    // The teams agree on one top for each row, so that their sums need only be added.
    if (lane == 0) FOR_OWN_ROWS tops[i][team] = top[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_OWN_ROWS {
        float highest = NO_TOP;
        UNROLL_BY(IN_FLIGHT) for (int other = 0; other < TEAMS; other++) highest = fmax(highest, tops[i][other]);
        const float decay = exponential(top[i] - highest);
        FOR_QUADS if (INSIDE(u)) room[((i * TEAMS + team) * SIZE + ELEMENT(u)) / 4 + c] = weighted[i][u][c] * decay;
        if (lane == 0) sums[i][team] = sum[i] * decay;
        if (id == 0) scores[i] = highest;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int place = id; place < min(TM, ROWS - job.m0) * SIZE; place += WG) {
        const int i = place / SIZE, d = place % SIZE;
        float all_weighted = 0.0f, all_sum = 0.0f;
        UNROLL_BY(IN_FLIGHT) for (int other = 0; other < TEAMS; other++) {
            all_weighted += floats[(i * TEAMS + other) * SIZE + d];
            all_sum += sums[i][other];
        }
        deliver(ATTENTION_NAMES, job.part, job.g, job.m0 + i, d, all_weighted, scores[i], all_sum);
    }
}

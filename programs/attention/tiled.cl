// For GPUs. A group takes BM rows, and steps through its part of the keys BN at a time. One tile of local memory holds
// a step's k, and then its v. Each of the TEAMS teams has TM rows. Each of a team's LANES work-items computes their
// scores for TN keys, and sums every LANES-th quad of their results.
#include "attention.h"

#define THREADS (LANES * TEAMS)
#define BM (TEAMS * TM)
#define BN (LANES * TN)
#define QUADS CEIL_DIV(SIZE, 4)
#define PITCH (QUADS | 1)  // odd, so that neighbouring rows start in different banks
#define OWN_QUADS CEIL_DIV(QUADS, LANES)
#define ROW_BLOCKS CEIL_DIV(ROWS, BM)
#define FOR_OWN_ROWS UNROLL for (int i = 0; i < TM; i++)

enum { OF_Q, OF_K, OF_V };

// Copies `count` rows of matrix g to a tile, from `first` on. Rows from `end` on, and elements past SIZE, are zero.
INLINE void fill(ATTENTION_PARAMETERS(), __local float4 *tile, int of, int g, int first, int count, int end) {
    __global const real *rows = of == OF_Q ? q : of == OF_K ? k : v;
    for (int id = get_local_id(0); id < count * QUADS; id += THREADS) {
        const int row = id / QUADS, d = id % QUADS * 4;
        float4 quad = 0.0f;
        if (first + row < end) {
            const int n = first + row, at = (of == OF_Q ? Q_AT(g, n) : of == OF_K ? K_AT(g, n) : V_AT(g, n)) + d;
#if SIZE % 4 == 0
            quad = LOAD4(rows, at);
#else
#define ELEMENT(i) (d + (i) < SIZE ? LOAD(rows, at + (i)) : 0.0f)
            quad = (float4)(ELEMENT(0), ELEMENT(1), ELEMENT(2), ELEMENT(3));
#endif
        }
        tile[row * PITCH + d / 4] = quad;
    }
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void tiled(ATTENTION_PARAMETERS(restrict)) {
    __local float4 queries[BM * PITCH], tile[BN * PITCH];
    __local float shares[BM][BN + 1], by_lane[BM][LANES + 1];
    const int lane = get_local_id(0) % LANES, own = get_local_id(0) / LANES * TM;
    const int part = get_group_id(0) % SPLIT, g = get_group_id(0) / (SPLIT * ROW_BLOCKS);
    // The last rows come first, since they see the most keys.
    const int m0 = (ROW_BLOCKS - 1 - get_group_id(0) / SPLIT % ROW_BLOCKS) * BM;
    const int in_use = IN_USE(g);
    int first, end;
    SET_PART(first, end, part, BN, m0, min(m0 + BM, ROWS) - 1, in_use)

    float top[TM], sum[TM];  // the sum is of this work-item's keys alone
    float4 weighted[TM][OWN_QUADS];
    FOR_OWN_ROWS {
        top[i] = NO_TOP;
        sum[i] = 0.0f;
        UNROLL for (int u = 0; u < OWN_QUADS; u++) weighted[i][u] = 0.0f;
    }
    fill(ATTENTION_NAMES, queries, OF_Q, g, m0, BM, ROWS);

    for (int n0 = first; n0 < end; n0 += BN) {
        fill(ATTENTION_NAMES, tile, OF_K, g, n0, BN, end);
        barrier(CLK_LOCAL_MEM_FENCE);

        float score[TM][TN];
        FOR_OWN_ROWS UNROLL for (int j = 0; j < TN; j++) score[i][j] = 0.0f;
        UNROLL_BY(UNROLLED) for (int d = 0; d < QUADS; d++) {
            float4 key[TN];
            UNROLL for (int j = 0; j < TN; j++) key[j] = tile[(j * LANES + lane) * PITCH + d];
            FOR_OWN_ROWS {
                const float4 query = queries[(own + i) * PITCH + d];
                UNROLL for (int j = 0; j < TN; j++) score[i][j] = plus_products(score[i][j], query, key[j]);
            }
        }
        FOR_OWN_ROWS {
            const int row = min(m0 + own + i, ROWS - 1);
            float highest = top[i];
            UNROLL for (int j = 0; j < TN; j++) {
                const int key = n0 + j * LANES + lane;
                score[i][j] = SEES(row, key, in_use) ? SCORE(score[i][j], g, row, key) : -INFINITY;
                highest = HIGHER(score[i][j], highest);
            }
            by_lane[own + i][lane] = highest;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        fill(ATTENTION_NAMES, tile, OF_V, g, n0, BN, end);
        FOR_OWN_ROWS {
            float highest = top[i];
            UNROLL_BY(4) for (int other = 0; other < LANES; other++) highest = HIGHER(by_lane[own + i][other], highest);
            const float decay = exp(top[i] - highest);
            top[i] = highest;
            sum[i] *= decay;
            UNROLL for (int u = 0; u < OWN_QUADS; u++) weighted[i][u] *= decay;
            UNROLL for (int j = 0; j < TN; j++) {
                const float share = exp(score[i][j] - highest);
                sum[i] += share;
                shares[own + i][j * LANES + lane] = share;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL_BY(UNROLLED) for (int key = 0; key < BN; key++) {
            UNROLL for (int u = 0; u < OWN_QUADS; u++) {
                const float4 value = tile[key * PITCH + min(u * LANES + lane, QUADS - 1)];
                FOR_OWN_ROWS weighted[i][u] += shares[own + i][key] * value;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    FOR_OWN_ROWS by_lane[own + i][lane] = sum[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_OWN_ROWS {
        const int row = m0 + own + i;
        float whole = 0.0f;
        UNROLL_BY(4) for (int other = 0; other < LANES; other++) whole += by_lane[own + i][other];
        UNROLL for (int u = 0; u < OWN_QUADS; u++) {
            const float4 quad = weighted[i][u];
            UNROLL for (int c = 0; c < 4; c++) {
                const int d = (u * LANES + lane) * 4 + c;
                const float element = c == 0 ? quad.x : c == 1 ? quad.y : c == 2 ? quad.z : quad.w;
                if (row < ROWS && d < SIZE) deliver(ATTENTION_NAMES, part, g, row, d, element, top[i], whole);
            }
        }
    }
}

// For CPUs, when rows are few. A work-item, alone in its group, takes TM rows and one part of the keys, and reads each
// key and value once, in vectors along the head. SIZE is a multiple of VW.
#include "few_rows.h"
#include "shares.h"

#define BN 32  // keys in a step
#define VECTORS (SIZE / VW)
#define RUN (VECTORS % 4 == 0 && TM <= 2 ? 4 : VECTORS % 2 == 0 && TM <= 6 ? 2 : 1)  // vectors summed side by side
#define FOR_RUN UNROLL for (int u = 0; u < RUN; u++)
#define LINE (64 / sizeof(real))

HOT void one_part(ATTENTION_PARAMETERS(), __local floatv *queries, __local floatv *weighted, __local floatv *scores,
                  int id) {
    DECLARE_JOB(id, BN)
    __local float *shares = (__local float *)scores;
    float top[TM], sum[TM];
    int row[TM];
    FOR_OWN_ROWS {
        row[i] = min(job.m0 + i, ROWS - 1);
        top[i] = NO_TOP;
        sum[i] = 0.0f;
        for (int d = 0; d < VECTORS; d++) {
            queries[i * VECTORS + d] = LOADV_ANY(q, Q_AT(job.g, row[i]) + d * VW);
            weighted[i * VECTORS + d] = 0.0f;
        }
    }

    for (int n0 = job.first; n0 < job.end; n0 += BN) {
        const int count = min(BN, job.end - n0);
        __global const real *keys = k + K_AT(job.g, n0), *values = v + V_AT(job.g, n0);
        for (int at = 0; at < TM * BN / VW; at++) scores[at] = -INFINITY;
        for (int key = 0; key < count; key++) {
            UNROLL for (int at = 0; at < SIZE; at += LINE) PREFETCH(values + key * V_ROW + at);
            floatv products[TM][RUN];
            FOR_OWN_ROWS FOR_RUN products[i][u] = 0.0f;
            UNROLL_BY(8) for (int d = 0; d < VECTORS; d += RUN) {
                FOR_RUN {
                    const floatv elements = LOADV_ANY(keys, key * K_ROW + (d + u) * VW);
                    FOR_OWN_ROWS products[i][u] += elements * queries[i * VECTORS + d + u];
                }
            }
            FOR_OWN_ROWS {
                UNROLL for (int u = 1; u < RUN; u++) products[i][0] += products[i][u];
                float product;
                FOLD_LANES(product, ADD, products[i][0])
                if (SEES(row[i], n0 + key, job.in_use)) shares[i * BN + key] = SCORE(product, job.g, row[i], n0 + key);
            }
        }

        float decay[TM];
        FOR_OWN_ROWS {
            __local floatv *own = scores + i * (BN / VW);
            floatv tops = top[i], sums = 0.0f;
            UNROLL for (int at = 0; at < BN / VW; at++) tops = HIGHER(own[at], tops);
            float highest, added;
            FOLD_LANES(highest, HIGHER, tops)
            floatv decays = top[i] - highest;
            to_shares(&decays);
            UNROLL for (int at = 0; at < BN / VW; at++) {
                floatv share = own[at] - highest;
                to_shares(&share);
                sums += own[at] = share;
            }
            FOLD_LANES(added, ADD, sums)
            top[i] = highest;
            decay[i] = decays.s0;
            sum[i] = sum[i] * decay[i] + added;
        }

        for (int d = 0; d < VECTORS; d += RUN) {
            floatv block[TM][RUN];
            FOR_OWN_ROWS FOR_RUN block[i][u] = weighted[i * VECTORS + d + u] * decay[i];
            for (int key = 0; key < count; key++) {
                // The next step's keys are asked for in the order in which they lie.
                const uint ahead = (d * BN + key * RUN) * VW;
                __global const real *next = keys + (BN + ahead / SIZE) * K_ROW + ahead % SIZE;
                UNROLL for (int at = 0; at < RUN * VW; at += LINE) PREFETCH(next + at);
                FOR_RUN {
                    const floatv elements = LOADV_ANY(values, key * V_ROW + (d + u) * VW);
                    FOR_OWN_ROWS block[i][u] += shares[i * BN + key] * elements;
                }
            }
            FOR_OWN_ROWS FOR_RUN weighted[i * VECTORS + d + u] = block[i][u];
        }
    }

    __local const float *sums = (__local const float *)weighted;
    FOR_OWN_ROWS
        for (int d = 0; d < SIZE && job.m0 + i < ROWS; d++)
            deliver(ATTENTION_NAMES, job.part, job.g, job.m0 + i, d, sums[i * SIZE + d], top[i], sum[i]);
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void along(ATTENTION_PARAMETERS(restrict)) {
    __local floatv queries[TM * VECTORS], weighted[TM * VECTORS], scores[TM * BN / VW];
    one_part(ATTENTION_NAMES, queries, weighted, scores, get_global_id(0));
}

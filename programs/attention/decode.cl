// For NVIDIA's GPUs, when rows are few. A group takes TM rows and one part of the keys, and reads each key and value
// once, straight into registers. A team of LANES takes HELD keys at a time. Each lane has every LANES-th vector of
// those keys, of their values, of the queries and of the weighted sums.
// Teams are joined within a warp by shuffles, warps through local memory, and parts by the last group to finish.
#include "few_rows.h"
#include "hopper/instructions.h"

#define TEAMS (WG / LANES)
#define WARPS (WG / 32)
#define VECTORS CEIL_DIV(SIZE, LANES * VW)  // of a row, in one lane
#define FOR_HELD UNROLL for (int j = 0; j < HELD; j++)
#define FOR_VECTORS UNROLL for (int u = 0; u < VECTORS; u++)
#define FOR_OTHER_TEAMS UNROLL for (int other = LANES; other < 32; other *= 2)
#define ELEMENT(u) (((u) * LANES + lane) * VW)
#define INSIDE(u) (SIZE % (LANES * VW) == 0 || ELEMENT(u) < SIZE)

// Loads 16 bytes that will not be read again.
INLINE uint4 fetch(__global const real *from) {
    uint x, y, z, w;
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from));
    return (uint4)(x, y, z, w);
}

#if CK_FLOAT16
#define AS_FLOATS widen8
#else
#define AS_FLOATS as_float4
#endif

// Runs once, ahead. Every later run leaves the counters at zero again.
__kernel void clear_counters(__global uint *counters) {
    if (get_global_id(0) < MATRICES * ROW_BLOCKS) counters[get_global_id(0)] = 0;
}

// Counts a group in, and tells all its work-items whether it was the last of SPLIT.
INLINE bool finishes_last(__global uint *counter, __local uint *earlier) {
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        uint count;
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(count) : "l"(counter), "n"(SPLIT - 1) : "memory");
        *earlier = count;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    return *earlier == SPLIT - 1;
}

__kernel __attribute__((reqd_work_group_size(WG, 1, 1)))
void decode(ATTENTION_PARAMETERS(), __global uint *counters) {
    __local float of_warps[TM][WARPS][SIZE + 2];  // as the parts lie
    __local uint earlier;
    const int id = get_local_id(0) % WG, lane = id % LANES, team = id / LANES;
    DECLARE_JOB(get_group_id(0), 8)
    // Joining parts costs more than two turns of the loop, so the first part takes all of a cache that is that short.
    const bool is_whole = SPLIT == 1 || (CACHE && job.in_use <= 2 * TEAMS * HELD);
    if (SPLIT > 1 && is_whole) {
        if (job.part) return;
        job.end = MOST_SEEN(job.m0, min(job.m0 + TM, ROWS) - 1, job.in_use);
    }

    floatv queries[TM][VECTORS], weighted[TM][VECTORS];
    float top[TM], sum[TM];
    int row[TM];
    FOR_OWN_ROWS {
        row[i] = min(job.m0 + i, ROWS - 1);
        top[i] = NO_TOP;
        sum[i] = 0.0f;
        FOR_VECTORS queries[i][u] = INSIDE(u) ? LOADV(q, Q_AT(job.g, row[i]) + ELEMENT(u)) : 0.0f;
        FOR_VECTORS weighted[i][u] = 0.0f;
    }

    _Pragma("unroll 1") for (int n0 = job.first; n0 < job.end; n0 += TEAMS * HELD) {
        uint4 keys[HELD][VECTORS], values[HELD][VECTORS];
        int key[HELD];  // past the end, the last key is read again and then hidden
        FOR_HELD key[j] = min(n0 + j * TEAMS + team, job.end - 1);
        FOR_HELD FOR_VECTORS keys[j][u] = fetch(k + K_AT(job.g, key[j]) + (INSIDE(u) ? ELEMENT(u) : 0));
        FOR_HELD FOR_VECTORS values[j][u] = fetch(v + V_AT(job.g, key[j]) + (INSIDE(u) ? ELEMENT(u) : 0));
        FOR_OWN_ROWS {
            float scores[HELD], highest = top[i];
            FOR_HELD {
                float product = 0.0f;
                FOR_VECTORS {
                    const Lanes left = {queries[i][u]}, right = {AS_FLOATS(keys[j][u])};
                    UNROLL for (int e = 0; e < VW; e++) product = fma(left.lane[e], right.lane[e], product);
                }
                UNROLL for (int other = 1; other < LANES; other *= 2) product += from_other_lane(product, other);
                const float score = SCORE(product, job.g, row[i], key[j]);
                const int own = n0 + j * TEAMS + team;
                scores[j] = own < job.end && SEES(row[i], own, job.in_use) ? score : -INFINITY;
                highest = fmax(highest, scores[j]);
            }
            const float decay = exponential(top[i] - highest);
            top[i] = highest;
            sum[i] *= decay;
            FOR_VECTORS weighted[i][u] *= decay;
            FOR_HELD {
                const float share = exponential(scores[j] - highest);
                sum[i] += share;
                FOR_VECTORS weighted[i][u] += share * AS_FLOATS(values[j][u]);
            }
        }
    }

    FOR_OWN_ROWS {
        __local float *own = of_warps[i][id / 32];
        float highest = top[i];
        FOR_OTHER_TEAMS highest = fmax(highest, from_other_lane(highest, other));
        const float decay = exponential(top[i] - highest);
        float whole = sum[i] * decay;
        FOR_OTHER_TEAMS whole += from_other_lane(whole, other);
        FOR_VECTORS {
            Lanes sums = {weighted[i][u] * decay};
            UNROLL for (int e = 0; e < VW; e++) {
                FOR_OTHER_TEAMS sums.lane[e] += from_other_lane(sums.lane[e], other);
                if (id % 32 < LANES && INSIDE(u)) own[ELEMENT(u) + e] = sums.lane[e];
            }
        }
        if (id % 32 == 0) {
            own[SIZE] = highest;
            own[SIZE + 1] = whole;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const int elements = min(TM, ROWS - job.m0) * SIZE;
    for (int at = id; at < elements; at += WG) {
        JOIN(of_warps[at / SIZE][0], WARPS, at % SIZE)
        const int own_row = job.m0 + at / SIZE;
        if (is_whole) STORE(y, Y_AT(job.g, own_row) + at % SIZE, all_weighted * SHARE(all_sum));
        else deliver(ATTENTION_NAMES, job.part, job.g, own_row, at % SIZE, all_weighted, all_top, all_sum);
    }
    if (is_whole || !finishes_last(counters + job.g * ROW_BLOCKS + job.m0 / TM, &earlier)) return;
    for (int at = id; at < elements; at += WG) store_joined(y, parts, order, job.g, job.m0 + at / SIZE, at % SIZE);
}

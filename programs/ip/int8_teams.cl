// For GPUs. Both operands lie along k, so a team of LANES work-items reads TM rows of x and TN of w together,
// 16 bytes each at a time, and then adds up its TM x TN sums. The TEAMS of a group share their rows of x.
#include "int8.h"

#define BLOCKS_M CEIL_DIV(M, TM)
#define FOR_BLOCK(i, j) UNROLL for (int i = 0; i < TM; i++) UNROLL for (int j = 0; j < TN; j++)

// Bytes k to k + 15 of a row, with zeros past its end, by the widest loads that K leaves aligned.
INLINE uint4 sixteen(__global const uchar *row, int k) {
    if (K % 16 == 0) return load_16_bytes(row + k);
    uint words[4] = {0, 0, 0, 0};
    UNROLL for (int i = 0; i < 16; i += K % 4 ? 1 : 4)
        if (k + i < K) words[i / 4] |= K % 4 ? (uint)row[k + i] << i % 4 * 8 : *(__global const uint *)(row + k + i);
    return (uint4)(words[0], words[1], words[2], words[3]);
}

INLINE uint add_four(uint sum, uint left, uint right) {
#if PTX
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
#else
    const int4 products = convert_int4(as_uchar4(left)) * convert_int4(as_char4(right));
    sum += products.x + products.y + products.z + products.w;
#endif
    return sum;
}

__kernel __attribute__((reqd_work_group_size(LANES * TEAMS, 1, 1)))
void int8_teams(INT8_PARAMETERS(restrict)) {
    __local uint shared[TEAMS][LANES][TM * TN + 1];
    const int lane = get_local_id(0) % LANES, team = get_local_id(0) / LANES;
    const int m = get_group_id(0) % BLOCKS_M * TM, n = (get_group_id(0) / BLOCKS_M * TEAMS + team) * TN;

    uint sum[TM][TN];
    FOR_BLOCK(i, j) sum[i][j] = 0;
    for (int k = 16 * lane; k < K; k += 16 * LANES) {
        uint4 left[TM], right[TN];
        UNROLL for (int j = 0; j < TN; j++) right[j] = sixteen((__global const uchar *)w + min(n + j, N - 1) * K, k);
        UNROLL for (int i = 0; i < TM; i++) left[i] = sixteen(x + min(m + i, M - 1) * K, k);
        FOR_BLOCK(i, j) {
            sum[i][j] = add_four(add_four(sum[i][j], left[i].x, right[j].x), left[i].y, right[j].y);
            sum[i][j] = add_four(add_four(sum[i][j], left[i].z, right[j].z), left[i].w, right[j].w);
        }
    }

    FOR_BLOCK(i, j) shared[team][lane][i * TN + j] = sum[i][j];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = lane; at < TM * TN; at += LANES) {
        uint total = 0;
        _Pragma("unroll 8") for (int i = 0; i < LANES; i++) total += shared[team][i][at];
        if (m + at / TN < M && n + at % TN < N) finish(INT8_NAMES, m + at / TN, n + at % TN, total);
    }
}

// The matrix core for int8 on any GPU (see products/int8.h). Both operands lie along k, so a team of LANES work-items
// reads TM places and TN channels together, 16 bytes each at a time, and then adds up its TM x TN sums. The TEAMS of a
// group share their places.
#include "layout.h"
#include "int8_rows.h"

#define DOWN CEIL_DIV(PLACES, TM)
#define ACROSS CEIL_DIV(CHANNELS, TN * TEAMS)
#define FOR_BLOCK(i, j) UNROLL for (int i = 0; i < TM; i++) UNROLL for (int j = 0; j < TN; j++)

INLINE uint four(__global const uchar *at, int k) {
    if (K % 4 == 0) return k < K ? *(__global const uint *)at : 0;
    uint word = 0;
    UNROLL for (int i = 0; i < 4; i++) if (k + i < K) word |= (uint)at[i] << 8 * i;
    return word;
}

// Bytes k to k + 15 of a row, from `at` on, with zeros past its end, by the widest loads that K leaves aligned.
INLINE uint4 sixteen(__global const uchar *at, int k) {
    if (K % 16 == 0) return load_16_bytes(at);
    return (uint4)(four(at, k), four(at + 4, k + 4), four(at + 8, k + 8), four(at + 12, k + 12));
}

#ifdef cl_qcom_dot_product8
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
#endif

// Adds four products of unsigned and signed bytes.
INLINE uint add_four(uint sum, uint left, uint right) {
#if PTX || VOLTA_PTX
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
#elif defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
    sum += dot_4x8packed_us_int(left, right);
#elif defined(cl_qcom_dot_product8)
    sum += qcom_dot8_acc(right, left, 0);  // takes the signed bytes first. Its own addition would saturate
#else
    const int4 products = convert_int4(as_uchar4(left)) * convert_int4(as_char4(right));
    sum += products.x + products.y + products.z + products.w;
#endif
    return sum;
}

__kernel __attribute__((reqd_work_group_size(LANES * TEAMS, 1, 1)))
void matrix(__global const uchar *restrict activations, __global const uchar *restrict rows, MATRIX_ARGUMENTS) {
    __local uint shared[TEAMS][LANES][TM * TN + 1];
    const int lane = get_local_id(0) % LANES, team = get_local_id(0) / LANES;
    const int group = get_group_id(0), g = group / (DOWN * ACROSS);
    const int top = group % DOWN * TM, first = (group / DOWN % ACROSS * TEAMS + team) * TN;

    uint sum[TM][TN];
    FOR_BLOCK(i, j) sum[i][j] = 0;
    for (int k = 16 * lane; k < K; k += 16 * LANES) {
        uint4 left[TM], right[TN];
        UNROLL for (int j = 0; j < TN; j++)
            right[j] = sixteen(rows + (g * CHANNELS + min(first + j, CHANNELS - 1)) * K + k, k);
        UNROLL for (int i = 0; i < TM; i++) {
            const int place = min(top + i, PLACES - 1);
            left[i] = ACTIVATION_INSIDE(place, k) ? sixteen(activations + ACTIVATION_AT(g, place, k), k) : (uint4)0;
        }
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
        const int place = top + at / TN, channel = first + at % TN;
        if (place < PLACES && channel < CHANNELS) finish(MATRIX_NAMES, g, place, channel, total);
    }
}

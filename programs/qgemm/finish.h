// What becomes of the sums on their way out, so that a decoder's layer needs no kernels between its products.
// finish.py gives the defines, and program.yaml the meaning of each tensor. Columns are taken in pairs.
#pragma once
#include "element.h"
#include "layers/epilogue.h"

#define FINISHES (NORM || BIAS || GATE || RESIDUAL || ROTARY)
#define QUERY_COLUMNS (QUERY_HEADS * HEAD_SIZE)
#define KEY_COLUMNS (KEY_HEADS * HEAD_SIZE)
#define VALUE_COLUMNS (N - QUERY_COLUMNS - KEY_COLUMNS)

// The last parameters of a kernel. Another buffer stands in for each one that is not used.
#define ALL_RESULTS(kind)                                                                         \
    __global real *kind y, __global float *kind stream, __global real *kind keys,                 \
        __global real *kind values, __global const float *kind bias, __global const float *kind gain, \
        __global const float *kind norm, __global const float *kind angles, __global const int *kind used, \
        __global const float *kind row_factors
#define ALL_RESULT_NAMES y, stream, keys, values, bias, gain, norm, angles, used, row_factors

// Sums that wait for `finish_sums` are floats, unless a shared matrix core has stored them.
#if FLOAT_SUMS
typedef float stored_sum;
#define LOAD_SUM(p, at) (p)[at]
#undef OUTPUT
#undef OUTPUT4
#undef OUTPUTV_ANY
#define OUTPUT(p, at, x) ((p)[at] = (x))
#define OUTPUT4(p, at, x) (*(__global float4 *)((p) + (at)) = (x))
#define OUTPUTV_ANY(p, at, x) (*(__global loose_floatv *)((p) + (at)) = (x))
#else
typedef real stored_sum;
#define LOAD_SUM LOAD
#endif

// A product either finishes its sums itself, or stores them plainly, if need be for the kernel `finish_sums`.
// Only a plain product takes a model's epilogue.
#if FINISHES && !FINISHES_APART
#define FINISHES_IN_PLACE 1
#define Q_RESULTS ALL_RESULTS
#define Q_RESULT_NAMES ALL_RESULT_NAMES
#else
#define FINISHES_IN_PLACE 0
#define Q_RESULTS(kind) __global stored_sum *kind y EPILOGUE_PARAMETERS(kind)
#define Q_RESULT_NAMES y EPILOGUE_NAMES
#endif

// The same for a kernel's functions, with the factor of a single row. Several rows have theirs in `row_factors`.
#define Q_TARGET Q_RESULTS(), float only_factor
#define Q_TARGET_NAMES Q_RESULT_NAMES, only_factor
#define FINDS_FACTOR (NORM && M == 1)
#define ROW_FACTOR(m) (!NORM ? 1.0f : FINDS_FACTOR ? only_factor : row_factors[m])
#define NORM_FACTOR(squares) (norm[0] * rsqrt((squares) * (1.0f / K) + norm[1]))

// Returns one of `shares` shares of the sum of a row's squares.
INLINE float squares_of(__global const float *row, int share, int shares) {
    float4 sum = 0.0f;
    UNROLL_BY(4) for (int at = share; at < K / 4; at += shares) {
        const float4 four = ((__global const float4 *)row)[at];
        sum += four * four;
    }
    return (sum.x + sum.y) + (sum.z + sum.w);
}

// Declares `factor` for a row, which a whole group of this size works out together.
#define DECLARE_GROUP_FACTOR(factor, row, size)                                                          \
    __local float squares[MIN(size, 64)];                                                                \
    if (get_local_id(0) < 64) squares[get_local_id(0)] = squares_of(row, get_local_id(0), MIN(size, 64)); \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                        \
    float all_squares = 0.0f;                                                                            \
    UNROLL_BY(8) for (int share = 0; share < MIN(size, 64); share++) all_squares += squares[share];      \
    const float factor = NORM_FACTOR(all_squares);

// Each of these declares `only_factor`: in a work-item by itself, or in a group.
#if FINDS_FACTOR && FINISHES_IN_PLACE
#define Q_FACTOR_ALONE const float only_factor = NORM_FACTOR(squares_of(stream, 0, 1));
#define Q_FACTOR_IN_GROUP(size) DECLARE_GROUP_FACTOR(only_factor, stream, size)
#else
#define Q_FACTOR_ALONE const float only_factor = 1.0f;
#define Q_FACTOR_IN_GROUP(size) Q_FACTOR_ALONE
#endif

#if NORM && !FINDS_FACTOR
// A group takes one row.
__kernel void find_row_factors(__global const float *restrict stream, __global const float *restrict norm,
                               __global float *restrict row_factors) {
    DECLARE_GROUP_FACTOR(factor, stream + get_group_id(0) * K, ROW_GROUP)
    if (get_local_id(0) == 0) row_factors[get_group_id(0)] = factor;
}
#endif

#if FINISHES
// For floats or vectors. GATE is 1 for SiLU, and 2 for GELU as tanh approximates it.
#define Q_GATED(g, up) ((g) / (1.0f + exp(-(g) * (GATE == 1 ? 1.0f : 1.5957691216f + 0.0713548163f * (g) * (g)))) * (up))

// Stores at an even index.
INLINE void store_pair(__global real *to, int at, float2 pair) {
#if CK_FLOAT16 && PTX
    uint both;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(pair.y), "f"(pair.x));
    *(__global uint *)(to + at) = both;
#else
    STORE(to, at, pair.x);
    STORE(to, at + 1, pair.y);
#endif
}

INLINE float2 biased(float2 pair, __global const float *bias, int n) {
    return BIAS ? pair + (float2)(bias[n], bias[min(n + 1, N - 1)]) : pair;
}

// Takes the columns n and n + 1 of row m, once they have their factor and their bias.
INLINE void deliver_pair(ALL_RESULTS(), int m, int n, float2 pair) {
#if GATE
    STORE(y, m * (N / 2) + n / 2, Q_GATED(pair.x, pair.y));
#elif RESIDUAL
    __global float2 *own = (__global float2 *)(stream + m * N + n);
    pair += *own;
    *own = pair;
    store_pair(y, m * N + n, pair * *(__global const float2 *)(gain + n));
#elif ROTARY
    const int position = used[0] - M + m, key = n - QUERY_COLUMNS, value = key - KEY_COLUMNS;
    if (value < 0) {
        const float2 angle = *(__global const float2 *)(angles + position * HEAD_SIZE + n % HEAD_SIZE);
        pair = angle.x * pair + angle.y * (float2)(-pair.y, pair.x);
    }
    if (key < 0) store_pair(y, m * QUERY_COLUMNS + n, pair);
    else if (position >= used[1]) return;
    else if (value < 0) store_pair(keys, position * KEY_COLUMNS + key, pair);
    else store_pair(values, position * VALUE_COLUMNS + value, pair);
#else
    STORE(y, m * N + n, pair.x);
    if (n + 1 < N) STORE(y, m * N + n + 1, pair.y);
#endif
}
#endif

#if FINISHES_IN_PLACE
// Takes two sums, from an even column n on, as far as they exist.
INLINE void q_finish_pair(Q_TARGET, int m, int n, float2 sums) {
    if (n < N) deliver_pair(ALL_RESULT_NAMES, m, n, biased(ROW_FACTOR(m) * sums, bias, n));
}
#elif FINISHES
// A work-item takes FINISH_RUN columns of one row, which lie in one head.
__kernel void finish_sums(__global const stored_sum *restrict sums, ALL_RESULTS(restrict)) {
    const int m = get_global_id(0) / CEIL_DIV(N, FINISH_RUN), first = get_global_id(0) % CEIL_DIV(N, FINISH_RUN) * FINISH_RUN;
#if FINDS_FACTOR
    DECLARE_GROUP_FACTOR(factor, stream, ROW_GROUP)
#else
    const float factor = NORM ? row_factors[min(m, M - 1)] : 1.0f;
#endif
    if (m >= M) return;
#define SUMS_AT(n) biased(factor * (float2)(LOAD_SUM(sums, m * N + (n)), LOAD_SUM(sums, m * N + min((n) + 1, N - 1))), bias, n)
#if HEAD_NORM
    float2 of_head = 0.0f;
    UNROLL_BY(8) for (int at = 0; at < HEAD_SIZE; at += 2) {
        const float2 pair = SUMS_AT(first / HEAD_SIZE * HEAD_SIZE + at);
        of_head += pair * pair;
    }
    const float head_factor = rsqrt((of_head.x + of_head.y) / HEAD_SIZE + norm[1]);
#endif
    for (int n = first; n < min(first + FINISH_RUN, N); n += 2) {
        float2 pair = SUMS_AT(n);
#if HEAD_NORM
        if (n < QUERY_COLUMNS + KEY_COLUMNS)
            pair *= head_factor * *(__global const float2 *)(gain + (n >= QUERY_COLUMNS) * HEAD_SIZE + n % HEAD_SIZE);
#endif
        deliver_pair(ALL_RESULT_NAMES, m, n, pair);
    }
}
#endif

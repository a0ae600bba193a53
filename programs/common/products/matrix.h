// The matrix core's view of a problem: MATRICES products of M x K by K x N, then
//     c = alpha * product + beta * c + bias[g * M + m], and the activation; or a model's epilogue (see epilogue.h).
// HAS_ALPHA, READS_C and HAS_BIAS switch those terms on. All sizes are defines.
//
// A program says only where the elements are, in macros that take `n` as an int or a vector:
//     A_AT(g, m, k), B_AT(g, k, n), C_AT(g, m, n)   indices into the three tensors
//     B_INSIDE(k, n)                                false where B is zero padding
//     A_K_STRIDE, B_K_STRIDE                        from one k to the next
//     B_K_RUN    B_K_STRIDE holds, and B_INSIDE does not change, within runs of this many k
//     B_N_RUN, C_N_RUN                              consecutive n are adjacent within runs of this many
//     B_SIZE                                        the elements of B
// It may also define:
//     B_K_RUNS_ALIGNED              1 if B's runs along k start at multiples of B_K_RUN
//     B_N_STEP                      how far apart consecutive n mostly are, if not adjacent
//     A_INSIDE(g, m, k)             false where A is zero; only for an A that is packed
//     C_INSIDE(g, m, n)             false for sums that have no place in C; only where C_N_RUN is 1
//     C_M_RUN                       consecutive m are adjacent within runs of this many
//     SCALED(x, g, m, n, load)      in place of alpha * x + bias; `load` reads as many columns as x has
//     MORE_PARAMETERS(kind), MORE_NAMES    further arguments for that, each after a comma
#pragma once
#include "layers/epilogue.h"

#ifndef B_K_RUNS_ALIGNED
#define B_K_RUNS_ALIGNED (B_K_RUN == K)
#endif
#ifndef A_INSIDE
#define A_INSIDE(g, m, k) true
#endif
#ifndef C_INSIDE
#define C_INSIDE(g, m, n) true
#endif
#define TIMES_ALPHA(x) (HAS_ALPHA ? alpha * (x) : (x))
#ifndef SCALED
#define SCALED(x, g, m, n, load) (HAS_BIAS ? TIMES_ALPHA(x) + LOAD(bias, (g) * M + (m)) : TIMES_ALPHA(x))
#endif
#ifndef MORE_NAMES
#define MORE_PARAMETERS(kind)
#define MORE_NAMES
#endif

// The parameters of kernels, and of the functions they call: Oclgrind cannot inline `restrict`.
#define MATRIX_PARAMETERS(kind)                                                                                    \
    __global const real *kind b, __global real *kind c EPILOGUE_PARAMETERS(kind), __global const real *kind bias, \
        float alpha, float beta MORE_PARAMETERS(kind)
#define MATRIX_ARGUMENTS MATRIX_PARAMETERS(restrict)
#define MATRIX_OPERANDS MATRIX_PARAMETERS()
#define MATRIX_NAMES b, c EPILOGUE_NAMES, bias, alpha, beta MORE_NAMES

// Declares a function that completes a sum (of this type) and stores it.
#define FINISHER(name, type, load, store)                                     \
    INLINE void name(MATRIX_OPERANDS, int g, int m, int n, const type *sum) { \
        if (!(C_INSIDE(g, m, n))) return;                                     \
        const int at = C_AT(g, m, n);                                         \
        type x = SCALED(*sum, g, m, n, load);                                 \
        if (READS_C) x += beta * load(c, at);                                 \
        x = ACTIVATED(x);                                                     \
        store(c, at, x);                                                      \
    }

FINISHER(finish, float, LOAD, OUTPUT)
FINISHER(finish4, float4, LOAD4, OUTPUT4)
FINISHER(finishv, floatv, LOADV_ANY, OUTPUTV_ANY)
#define FINISH(kind, g, m, n, sum) kind(MATRIX_NAMES, g, m, n, sum)

// A quad is four sums of a row, from a multiple of 4 on. A core may take those of a column instead, if C_M_RUN allows.
#ifndef QUADS_ALONG_M
#define QUADS_ALONG_M 0
#endif

// Finishes the quad that starts at (m, n), as far as it exists.
INLINE void finish_quad(MATRIX_OPERANDS, int g, int m, int n, float4 sum) {
    if (QUADS_ALONG_M) {
        const int at = C_AT(g, m, n);
        float4 x = {SCALED(sum.x, g, m, n, LOAD), SCALED(sum.y, g, m + 1, n, LOAD), SCALED(sum.z, g, m + 2, n, LOAD),
                    SCALED(sum.w, g, m + 3, n, LOAD)};
        if (READS_C) x += beta * LOAD4(c, at);
        OUTPUT4(c, at, ACTIVATED(x));
    } else if (C_N_RUN % 4 == 0) {
        FINISH(finish4, g, m, n, &sum);
    } else {
        UNROLL for (int i = 0; i < 4; i++) {
            const float lane = i == 0 ? sum.x : i == 1 ? sum.y : i == 2 ? sum.z : sum.w;
            if (n + i < N) FINISH(finish, g, m, n + i, &lane);
        }
    }
}

// When K is SPLIT, the sums go to parts[part][g][line][quad], and add_parts finishes them. A line is a row or a column.
#define QUAD_LINES (QUADS_ALONG_M ? N : M)
#define QUADS CEIL_DIV(QUADS_ALONG_M ? M : N, 4)
#define QUAD_AT(part, g, m, n) \
    ((((part) * MATRICES + (g)) * QUAD_LINES + (QUADS_ALONG_M ? (n) : (m))) * QUADS + (QUADS_ALONG_M ? (m) : (n)) / 4)

// Very many parts are first folded onto the first FOLDED, by as many times the work-items.
#ifdef FOLDED
__kernel void fold_parts(__global float4 *parts) {
    const uint id = get_global_id(0), step = QUAD_AT(FOLDED, 0, 0, 0);
    if (id >= step) return;
    float4 sum = 0.0f;
    _Pragma("unroll 8") for (int i = 0; i < SPLIT / FOLDED; i++) sum += parts[id + i * step];
    if (id < QUAD_AT(SPLIT % FOLDED, 0, 0, 0)) sum += parts[id + SPLIT / FOLDED * step];
    parts[id] = sum;
}
#else
#define FOLDED SPLIT
#endif

#if SPLIT > 1
__kernel void add_parts(__global const float4 *restrict parts, MATRIX_ARGUMENTS) {
    const uint id = get_global_id(0);
    if (id >= MATRICES * QUAD_LINES * QUADS) return;
    float4 sum = 0.0f;
    _Pragma("unroll 8") for (int part = 0; part < FOLDED; part++) sum += parts[QUAD_AT(part, 0, 0, 0) + id];
    const int line = id / QUADS % QUAD_LINES, along = id % QUADS * 4;
    FINISH(finish_quad, id / (QUAD_LINES * QUADS), QUADS_ALONG_M ? along : line, QUADS_ALONG_M ? line : along, sum);
}
#endif

// If PANEL is not 0, A is first copied to panels of that many rows: [g][m / PANEL][k][m % PANEL].
// They hold floats, unless HALF_PANELS.
#if PANEL
#define PANELS CEIL_DIV(M, PANEL)
#define PANEL_AT(g, m, k) ((((g) * PANELS + (m) / PANEL) * K + (k)) * PANEL + (m) % PANEL)
#if HALF_PANELS
typedef half a_element;
#define STORE_IN_PANEL STORE
#else
typedef float a_element;
#define STORE_IN_PANEL(p, i, x) ((p)[i] = (x))
#endif

// A work-item copies up to PACK_RUN steps of k for one panel. Rows past M repeat the last one.
__kernel void pack_a(__global const real *restrict a, __global a_element *restrict panels) {
    const int runs = CEIL_DIV(K, PACK_RUN), panel = get_global_id(0) / runs;
    const int g = panel / PANELS, m0 = panel % PANELS * PANEL, k0 = get_global_id(0) % runs * PACK_RUN;
    if (g >= MATRICES) return;
    for (int k = k0; k < min(k0 + PACK_RUN, K); k++)
        for (int i = 0; i < PANEL; i++)
            STORE_IN_PANEL(panels, PANEL_AT(g, m0, k) + i,
                           A_INSIDE(g, min(m0 + i, M - 1), k) ? LOAD(a, A_AT(g, min(m0 + i, M - 1), k)) : 0.0f);
}
#else
typedef real a_element;
#endif

// The layout (see matrix.h) of plain row-major matrices.
// a is [batch, M, K], or [batch, K, M] if TRANS_A. b is [batch, K, N], or [batch, N, K] if TRANS_B.
#pragma once
#include "layers/epilogue.h"

#define A_K_STRIDE (TRANS_A ? M : 1)
#define A_AT(g, m, k) ((g) * (M * K) + (m) * (TRANS_A ? 1 : K) + (k) * A_K_STRIDE)

#define B_K_STRIDE (TRANS_B ? 1 : N)
#define B_AT(g, k, n) ((g) * (K * N) + (n) * (TRANS_B ? K : 1) + (k) * B_K_STRIDE)
#define B_INSIDE(k, n) ((n) == (n))
#define B_K_RUN K
#define B_N_RUN (TRANS_B ? 1 : N)
#define B_SIZE (MATRICES * K * N)

// For phone/image.cl: b as an image with a row for every four k.
#define B_TEXEL(g, k, n) (int2)(n, (g) * DEPTH)
#define B_TEXEL_STEP (int2)(0, 1)
#define TEXEL_QUAD(x, y) ((y) % DEPTH)
#define TEXEL_AT(x, y) B_AT((y) / DEPTH, 0, x)

#define C_AT(g, m, n) (((g) * M + (m)) * N + (n))
#define C_N_RUN N

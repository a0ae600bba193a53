// a is [batch, M, K], or [batch, K, M] if TRANS_A. b is [batch, K, N], or [batch, N, K] if TRANS_B.
#pragma once

#define A_K_STRIDE (TRANS_A ? M : 1)
#define A_AT(g, m, k) ((g) * (M * K) + (m) * (TRANS_A ? 1 : K) + (k) * A_K_STRIDE)

#define B_K_STRIDE (TRANS_B ? 1 : N)
#define B_AT(g, k, n) ((g) * (K * N) + (n) * (TRANS_B ? K : 1) + (k) * B_K_STRIDE)
#define B_INSIDE(k, n) ((n) == (n))
#define B_K_RUN K
#define B_N_RUN (TRANS_B ? 1 : N)
#define B_SIZE (MATRICES * K * N)

#define C_AT(g, m, n) (((g) * M + (m)) * N + (n))
#define C_N_RUN N

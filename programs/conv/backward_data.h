// dx from w and dy (see layout.h). Along H, the taps t, t + PERIOD_H, t + 2 PERIOD_H, ... reach the same rows
// of dx, and no other tap does: row q * SH + t * DH - PH gets the j-th of them times row q - j * SKIP_H of dy.
// So this is a convolution of dy with stride 1 and TAPS_H x TAPS_W taps, over a grid of GRID_H x GRID_W values
// of q from FIRST_H and FIRST_W on, that makes CG channels for each of PHASES_H x PHASES_W values of t.
// m is a phase and channel, n an image and place in the grid, k a tap and filter; the second is the faster.
#pragma once

#define GRID (GRID_H * GRID_W)
#define SKIP_H (DH * PERIOD_H / SH)
#define SKIP_W (DW * PERIOD_W / SW)
#define PHASE_H(m) ((m) / CG / PHASES_W)
#define PHASE_W(m) ((m) / CG % PHASES_W)
#define Q_H(n) ((n) % GRID / GRID_W + FIRST_H)
#define Q_W(n) ((n) % GRID_W + FIRST_W)
#define J_H(k) ((k) / FG / TAPS_W)
#define J_W(k) ((k) / FG % TAPS_W)

#define TAP_H(m, k) (PHASE_H(m) + J_H(k) * PERIOD_H)
#define TAP_W(m, k) (PHASE_W(m) + J_W(k) * PERIOD_W)
#define A_AT(g, m, k) (((((g) * FG + (k) % FG) * CG + (m) % CG) * KH + TAP_H(m, k)) * KW + TAP_W(m, k))
#define A_INSIDE(g, m, k) (TAP_H(m, k) < KH && TAP_W(m, k) < KW)
#define A_K_STRIDE (CG * KH * KW)

#define B_K_RUN FG
#define B_K_STRIDE PIXELS
#define B_SIZE (IMAGES * MATRICES * FG * PIXELS)
#define PLANE(g, k, n) (((n) / GRID * MATRICES + (g)) * FG + (k) % FG)
#if K == FG && GRID_H == OH && GRID_W == OW && !FIRST_H && !FIRST_W  // dy is the matrix already
#define B_AT(g, k, n) (PLANE(g, 0, n) * PIXELS + (n) % PIXELS + (k) * PIXELS)
#define B_INSIDE(k, n) ((n) == (n))
#define B_N_RUN PIXELS
#else
#define ROW(k, n) (Q_H(n) - J_H(k) * SKIP_H)
#define COLUMN(k, n) (Q_W(n) - J_W(k) * SKIP_W)
#define B_AT(g, k, n) ((PLANE(g, k, n) * OH + ROW(k, n)) * OW + COLUMN(k, n))
#define B_INSIDE(k, n) ((ROW(k, n) >= 0) & (ROW(k, n) < OH) & (COLUMN(k, n) >= 0) & (COLUMN(k, n) < OW))
#define B_N_RUN 1
#endif

#if SH == 1 && SW == 1  // the grid is dx
#define C_AT(g, m, n) ((((n) / GRID * MATRICES + (g)) * M + (m)) * GRID + (n) % GRID)
#define C_N_RUN GRID
#else
#define X_ROW(m, n) (Q_H(n) * SH + PHASE_H(m) * DH - PH)
#define X_COLUMN(m, n) (Q_W(n) * SW + PHASE_W(m) * DW - PW)
#define C_AT(g, m, n) (((((n) / GRID * MATRICES + (g)) * CG + (m) % CG) * H + X_ROW(m, n)) * W + X_COLUMN(m, n))
#define C_INSIDE(g, m, n) ((uint)X_ROW(m, n) < H && (uint)X_COLUMN(m, n) < W)
#define C_N_RUN 1
#endif

// Later phases may have one tap less. A GPU tile that lies within one phase leaves out the steps of that tap.
#if defined(BM) && M * K != CG * FG * KH * KW
#if CG % BM == 0 && FG % BK == 0 && SPLIT == 1
#define FULL_H (PHASE_H(TILE_M(tile)) + (TAPS_H - 1) * PERIOD_H < KH)
#define FULL_W (PHASE_W(TILE_M(tile)) + (TAPS_W - 1) * PERIOD_W < KW)
#define TILE_STEPS ((TAPS_H - !FULL_H) * (TAPS_W - !FULL_W) * (FG / BK))
#define STEP_K(step) ((step) * BK + (FULL_W ? 0 : (step) / ((TAPS_W > 1 ? TAPS_W - 1 : 1) * (FG / BK)) * FG))
#endif
#endif

// For strides that leave some of dx without any tap. A work-item takes CLEAR_RUN elements, a multiple of 4.
#ifdef CLEAR_RUN
__kernel void clear(__global real *dx) {
    const int size = IMAGES * MATRICES * CG * H * W, first = get_global_id(0) * CLEAR_RUN;
    const int end = min(first + CLEAR_RUN, size);
    int at = first;
    for (; at + 4 <= end; at += 4) STORE4(dx, at, (float4)0.0f);
    if (size % 4) for (; at < end; at++) STORE(dx, at, 0.0f);
}
#endif

// y from w and x (see layout.h). Each group multiplies its M filters by a matrix that is never stored, with
// a column n for each output pixel of each image, and a row k for each tap and channel, channels fastest.
// X_NHWC and Y_NHWC put the channels of x and of y last. With FROM_H, x is the copy that channels_last.h makes.
#pragma once
#include "channels_last.h"

#define TAP(k) ((k) / CG)
#ifdef FROM_H
#define A_AT(g, m, k) \
    (((((g) * M + (m)) * W_CG + (k) % CG % W_CG) * (KH * KW) + TAP(k)) * UNFOLDED + (k) % CG / W_CG)
#define A_INSIDE(g, m, k) ((k) % CG < UNFOLDED * W_CG)
#else
#define A_AT(g, m, k) ((((g) * M + (m)) * CG + (k) % CG) * (KH * KW) + TAP(k))
#endif
#define A_K_STRIDE (KH * KW)

#define B_K_RUN CG
#define B_SIZE (IMAGES * MATRICES * CG * H * W)
#define ROW(k, n) ((n) % PIXELS / OW * SH + (TAP(k) / KW * DH - PH))
#define COLUMN(k, n) ((n) % OW * SW + (TAP(k) % KW * DW - PW))

#if PADDED
#define B_INSIDE(k, n) ((ROW(k, n) >= 0) & (ROW(k, n) < H) & (COLUMN(k, n) >= 0) & (COLUMN(k, n) < W))
#else
#define B_INSIDE(k, n) ((n) == (n))
#endif

#if X_NHWC
#define B_K_STRIDE 1
#define B_K_RUNS_ALIGNED 1
#define B_N_RUN 1
#if POINTWISE  // 1x1 filters, stride 1, no padding: x is that matrix already
#define B_AT(g, k, n) (((n) * MATRICES + (g)) * CG + (k))
#else  // as a term for n and a term for k, so that a loop over one keeps the other
#define WINDOW_AT(n) (((n) / PIXELS * H + (n) % PIXELS / OW * SH) * W + (n) % OW * SW)
#define TAP_AT(k) ((TAP(k) / KW * DH - PH) * W + TAP(k) % KW * DW - PW)
#define B_AT(g, k, n) ((WINDOW_AT(n) * MATRICES + (g)) * CG + (TAP_AT(k) * (MATRICES * CG) + (k) % CG))
#endif
#define TEXEL_AT(x, y) ((((y) / H / MATRICES * H + (y) % H) * W + (x) % W) * (MATRICES * CG) + (y) / H % MATRICES * CG)
#else
#define B_K_STRIDE (H * W)
#define PLANE(g, k, n) (((n) / PIXELS * MATRICES + (g)) * CG + (k) % CG)
#if POINTWISE
#define B_AT(g, k, n) (PLANE(g, 0, n) * PIXELS + (n) % PIXELS + (k) * PIXELS)
#define B_N_RUN PIXELS
#else
#define B_AT(g, k, n) ((PLANE(g, k, n) * H + ROW(k, n)) * W + COLUMN(k, n))
#define B_N_RUN 1
#define B_N_STEP SW
#endif
#define TEXEL_AT(x, y) (((y) / H * CG * H + (y) % H) * W + (x) % W)
#endif

// For phone/image.cl: x as an image in which a group's planes, four at a time, lie side by side.
#define B_TEXEL(g, k, n) (int2)(COLUMN(k, n), ((n) / PIXELS * MATRICES + (g)) * H + ROW(k, n))
#define B_TEXEL_STEP (int2)(W, 0)
#define TEXEL_QUAD(x, y) ((x) / W)

#if Y_NHWC
#define C_AT(g, m, n) (((n) * MATRICES + (g)) * M + (m))
#define C_N_RUN 1
#define C_M_RUN M
#else
#define C_AT(g, m, n) ((((n) / PIXELS * MATRICES + (g)) * M + (m)) * PIXELS + (n) % PIXELS)
#define C_N_RUN PIXELS
#endif

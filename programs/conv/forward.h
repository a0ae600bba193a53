// y from w and x (see layout.h). Each group multiplies its M filters by a matrix that is never stored, with
// a column n for each output pixel of each image, and a row k for each tap and channel, channels fastest.
#pragma once

#define TAP(k) ((k) / CG)
#define A_AT(g, m, k) ((((g) * M + (m)) * CG + (k) % CG) * (KH * KW) + TAP(k))
#define A_K_STRIDE (KH * KW)

#define B_K_RUN CG
#define B_K_STRIDE (H * W)
#define B_SIZE (IMAGES * MATRICES * CG * H * W)
#define PLANE(g, k, n) (((n) / PIXELS * MATRICES + (g)) * CG + (k) % CG)

#define ROW(k, n) ((n) % PIXELS / OW * SH + (TAP(k) / KW * DH - PH))
#define COLUMN(k, n) ((n) % OW * SW + (TAP(k) % KW * DW - PW))

#if POINTWISE  // 1x1 filters, stride 1, no padding: x is that matrix already
#define B_AT(g, k, n) (PLANE(g, 0, n) * PIXELS + (n) % PIXELS + (k) * PIXELS)
#define B_INSIDE(k, n) ((n) == (n))
#define B_N_RUN PIXELS
#else
#define B_AT(g, k, n) ((PLANE(g, k, n) * H + ROW(k, n)) * W + COLUMN(k, n))
#if PADDED
#define B_INSIDE(k, n) ((ROW(k, n) >= 0) & (ROW(k, n) < H) & (COLUMN(k, n) >= 0) & (COLUMN(k, n) < W))
#else
#define B_INSIDE(k, n) ((n) == (n))
#endif
#define B_N_RUN 1
#endif

// For matrix_image.h: x as an image in which a group's planes, four at a time, lie side by side.
#define B_TEXEL(g, k, n) (int2)(COLUMN(k, n), ((n) / PIXELS * MATRICES + (g)) * H + ROW(k, n))
#define B_TEXEL_STEP (int2)(W, 0)
#define TEXEL_QUAD(x, y) ((x) / W)
#define TEXEL_AT(x, y) (((y) / H * CG * H + (y) % H) * W + (x) % W)

#define C_AT(g, m, n) ((((n) / PIXELS * MATRICES + (g)) * M + (m)) * PIXELS + (n) % PIXELS)
#define C_N_RUN PIXELS

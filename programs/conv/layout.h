// x is [IMAGES, MATRICES * CG, H, W], w is [MATRICES * FG, CG, KH, KW] and y is [IMAGES, MATRICES * FG, OH, OW];
// dx, dw and dy are their gradients. MATRICES is the number of groups. SH, PH and DH are the stride, leading
// padding and dilation along H; the trailing padding follows from OH. Forward, the channels may also come last.
#pragma once
#include "layers/epilogue.h"

#define PIXELS (OH * OW)
#define PADDED (PH || PW || (OH - 1) * SH + (KH - 1) * DH >= H || (OW - 1) * SW + (KW - 1) * DW >= W)

#if BACKWARD_DATA
#include "backward_data.h"
#elif BACKWARD_WEIGHTS
#include "backward_weights.h"
#else
#include "forward.h"
#endif

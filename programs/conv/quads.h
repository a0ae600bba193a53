// Tensors in nc4hw4 (see layout.h for the sizes). A texel is a quad: four channels of one pixel. x is a grid of texels
// with W columns and a row for each image, quad and row of pixels, and y likewise. The last quad of x may be filled up
// with anything, and that of y is filled up with zeros. A grid is an image, or a buffer in the same order.
//   IN_IMAGES  x and y are images            TEXTURES  the prepared weights and any scratch grids are images
//   HALF_SUMS  multiply and add in half      WAVE      Qualcomm's sub-group size, or 0 for the compiler's choice
#pragma once
#include "layout.h"

#define X_QUADS CEIL_DIV(MATRICES * CG, 4)
#define Y_QUADS CEIL_DIV(MATRICES * FG, 4)
#define X_ROW(image, quad, row) (((image) * X_QUADS + (quad)) * H + (row))
#define Y_ROW(image, quad, row) (((image) * Y_QUADS + (quad)) * OH + (row))
#define OUTSIDE (-1)  // the column of a texel on the padding

#if WAVE && defined(cl_qcom_reqd_sub_group_size)
#pragma OPENCL EXTENSION cl_qcom_reqd_sub_group_size : enable
#if WAVE == 64
#define WAVE_SIZE __attribute__((qcom_reqd_sub_group_size("half")))
#else
#define WAVE_SIZE __attribute__((qcom_reqd_sub_group_size("full")))
#endif
#else
#define WAVE_SIZE
#endif

#if HAS_FP16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#if HALF_SUMS
typedef half4 texel;
#define READ_TEXEL read_imageh
#define LOAD_TEXEL(p, i) (*(__global const half4 *)((p) + (i)))
#else
typedef float4 texel;
#define READ_TEXEL read_imagef
#define LOAD_TEXEL LOAD4
#endif

// A driver may truncate the floats that it writes to an image of halves, so they are rounded first.
#if !CK_FLOAT16
#define WRITE_TEXEL write_imagef
#elif HAS_FP16
#define WRITE_TEXEL(image, at, value) write_imageh(image, at, convert_half4(value))
#else
INLINE float4 rounded_to_half(float4 value) {
    ushort4 bits;
    vstore_half4(value, 0, (half *)&bits);
    return vload_half4(0, (half *)&bits);
}
#define WRITE_TEXEL(image, at, value) write_imagef(image, at, rounded_to_half(value))
#endif

// Each of these takes 1 for an image and 0 for a buffer. READ_PADDED gives zeros where the column is OUTSIDE.
#define SOURCE(is_image) PASTE(SOURCE_, is_image)
#define TARGET(is_image) PASTE(TARGET_, is_image)
#define READ(is_image, grid, width, at) PASTE(READ_, is_image)(grid, width, at)
#define READ_PADDED(is_image, grid, width, at) \
    (is_image || (at).x != OUTSIDE ? READ(is_image, grid, width, at) : (texel)0)
#define WRITE(is_image, grid, width, at, value) PASTE(WRITE_, is_image)(grid, width, at, value)

#define SOURCE_0 __global const real *restrict
#define TARGET_0 __global real *restrict
#define READ_0(grid, width, at) LOAD_TEXEL(grid, 4 * ((at).y * (width) + (at).x))
#define WRITE_0(grid, width, at, value) STORE4(grid, 4 * ((at).y * (width) + (at).x), value)

#define SOURCE_1 __read_only image2d_t
#define TARGET_1 __write_only image2d_t
#define READ_1(grid, width, at) READ_TEXEL(grid, ZEROS, at)
#define WRITE_1(grid, width, at, value) WRITE_TEXEL(grid, at, value)
#if IN_IMAGES || TEXTURES
__constant sampler_t ZEROS = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#endif

// The place in x of a pixel that may lie on the padding.
INLINE int2 x_at(int image, int quad, int row, int column) {
    const bool inside = (uint)row < H && (uint)column < W;
    return (int2)(inside ? column : OUTSIDE, X_ROW(image, quad, row));
}

// Sets to zero those lanes of a quad that lie past the last of `channels`.
#define CLEAR_FILLING(value, quad, channels)               \
    if ((channels) % 4 && (quad) == (channels) / 4) {      \
        if ((channels) % 4 < 2) (value).y = 0;             \
        if ((channels) % 4 < 3) (value).z = 0;             \
        (value).w = 0;                                     \
    }

// The elements at `at`, `at + step` and so on, of which the first `count` exist.
INLINE float4 gathered(__global const real *from, int at, int step, int count) {
    return (float4)(count > 0 ? LOAD(from, at) : 0.0f, count > 1 ? LOAD(from, at + step) : 0.0f,
                    count > 2 ? LOAD(from, at + 2 * step) : 0.0f, count > 3 ? LOAD(from, at + 3 * step) : 0.0f);
}

// The weights of a quad of filters for one of their group's channels and one tap.
INLINE float4 quad_of_weights(__global const real *w, int quad, int channel, int tap) {
    const int filters = channel < CG ? MATRICES * FG - 4 * quad : 0;
    return gathered(w, (4 * quad * CG + channel) * (KH * KW) + tap, CG * KH * KW, filters);
}

// Adds the old texel of y, if READS_C. Then y is a buffer.
#if READS_C
#define WITH_RESIDUAL(sum, grid, at) ((sum) + LOAD4(grid, 4 * ((at).y * OW + (at).x)))
#else
#define WITH_RESIDUAL(sum, grid, at) (sum)
#endif

// The parameter for y, and the statement that completes a quad of sums and writes it there.
#define Y_PARAMETER TARGET(IN_IMAGES) y EPILOGUE_PARAMETERS(restrict)
#if IN_IMAGES && !EPILOGUE
#define WRITE_Y(at, sum, quad) WRITE_TEXEL(y, at, completed(sum, bias, quad))
#else
#define WRITE_Y(at, sum, quad) OUTPUT4(y, 4 * ((at).s1 * OW + (at).s0), completed(WITH_RESIDUAL(sum, y, at), bias, quad))
#endif

// The texel of y for a quad of sums.
INLINE float4 completed(float4 sum, __global const real *bias, int quad) {
    if (HAS_BIAS && MATRICES * FG % 4 == 0) sum += LOAD4(bias, 4 * quad);
    if (HAS_BIAS && MATRICES * FG % 4 != 0) sum += gathered(bias, 4 * quad, 1, MATRICES * FG - 4 * quad);
    sum = ACTIVATED(sum);
    CLEAR_FILLING(sum, quad, MATRICES * FG)
    return sum;
}

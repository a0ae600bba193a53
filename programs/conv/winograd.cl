// Winograd's convolution for CPUs, of 3x3 filters with stride 1 (see layout.h). A tile of TILE x TILE outputs takes
// SIDE x SIDE products for each channel and filter, in place of 9 for each output. A vector's lanes are channels or
// filters. A work-item, alone in its group, takes one of MSPLIT parts of the filters, and a block of TH x TW tiles,
// which are MOST_TILES or fewer.
// 1. It transforms the block's inputs, into inputs[point][tile][channel].
// 2. For NV vectors of filters at a time, it multiplies the matrices of each point, MR tiles at a time. The filters
//    were transformed ahead, into filters[g][panel][point][channel][NV * VW].
// 3. It transforms those sums[point][tile][NV] into outputs.
#include "layout.h"
#include "products/matrix.h"

#define SIDE (TILE + 2)
#define POINTS (SIDE * SIDE)
#define TILES (TH * TW)
#define TILE_ROWS (CEIL_DIV(TILES, MR) * MR)
#define BLOCKS_DOWN CEIL_DIV(OH, TH * TILE)
#define BLOCKS_ACROSS CEIL_DIV(OW, TW * TILE)
#define FILTER_PANELS (FG / (NV * VW))
#define OWN_PANELS CEIL_DIV(FILTER_PANELS, MSPLIT)
#define PARTS CEIL_DIV(FILTER_PANELS, OWN_PANELS)
// In vectors. The extra ones spread the points over the cache's sets.
#define INPUTS_PITCH (TILE_ROWS * CG / VW + 1)
#define SUMS_PITCH (TILE_ROWS * NV + 1)
#define PIXELS_PITCH (TW * TILE + 2 + VW)
#define FOR(i, count) UNROLL for (int i = 0; i < (count); i++)

// The three transforms along one axis, in place, of elements that are `s` apart.
#if TILE == 2
INLINE void transform_taps(float *g, int s) {
    const float ends = g[0] + g[2 * s], middle = g[s];
    g[3 * s] = g[2 * s];
    g[s] = (ends + middle) / 2;
    g[2 * s] = (ends - middle) / 2;
}

INLINE void transform_inputs(floatv *d, int s) {
    const floatv d1 = d[s], d2 = d[2 * s];
    d[0] -= d2;
    d[s] = d2 + d1;
    d[2 * s] = d2 - d1;
    d[3 * s] -= d1;
}

INLINE void transform_sums(floatv *m, int s) {
    m[0] += m[s] + m[2 * s];
    m[s] += m[3 * s] - m[2 * s];
}
#else
// The polynomials are evaluated at 0, at plus and minus P and Q, and at infinity. These lose fewer bits than 1 and 2.
#define P 0.625f
#define Q 1.5f
#define PP (P * P)
#define QQ (Q * Q)

INLINE void transform_taps(float *g, int s) {
    const float g0 = g[0], g1 = g[s], g2 = g[2 * s];
    g[0] = g0 / (PP * QQ);
    g[s] = (g0 + PP * g2 + P * g1) / (2 * PP * (PP - QQ));
    g[2 * s] = (g0 + PP * g2 - P * g1) / (2 * PP * (PP - QQ));
    g[3 * s] = (g0 + QQ * g2 + Q * g1) / (2 * QQ * (QQ - PP));
    g[4 * s] = (g0 + QQ * g2 - Q * g1) / (2 * QQ * (QQ - PP));
    g[5 * s] = g2;
}

INLINE void transform_inputs(floatv *d, int s) {
    const floatv d1 = d[s], d2 = d[2 * s], d3 = d[3 * s], d4 = d[4 * s];
    const floatv even_p = d4 - QQ * d2, odd_p = d3 - QQ * d1, even_q = d4 - PP * d2, odd_q = d3 - PP * d1;
    d[0] = PP * QQ * d[0] + (d4 - (PP + QQ) * d2);
    d[s] = even_p + P * odd_p;
    d[2 * s] = even_p - P * odd_p;
    d[3 * s] = even_q + Q * odd_q;
    d[4 * s] = even_q - Q * odd_q;
    d[5 * s] = PP * QQ * d1 + (d[5 * s] - (PP + QQ) * d3);
}

INLINE void transform_sums(floatv *m, int s) {
    const floatv even_p = m[s] + m[2 * s], odd_p = m[s] - m[2 * s];
    const floatv even_q = m[3 * s] + m[4 * s], odd_q = m[3 * s] - m[4 * s];
    m[0] += even_p + even_q;
    m[s] = P * odd_p + Q * odd_q;
    m[2 * s] = PP * even_p + QQ * even_q;
    m[3 * s] = PP * P * odd_p + (QQ * Q * odd_q + m[5 * s]);
}
#endif

// Runs once, ahead. A work-item takes one filter.
__kernel void transform_filters(__global const real *restrict w, __global float *restrict filters) {
    const int filter = get_global_id(0), panel = filter / (NV * VW);
    for (int channel = 0; channel < CG; channel++) {
        float g[POINTS];
        FOR(tap, 9) g[tap / 3 * SIDE + tap % 3] = LOAD(w, (filter * CG + channel) * 9 + tap);
        FOR(i, 3) transform_taps(g + i * SIDE, 1);
        FOR(j, SIDE) transform_taps(g + j, SIDE);
        for (int point = 0; point < POINTS; point++)
            filters[(((size_t)panel * POINTS + point) * CG + channel) * (NV * VW) + filter % (NV * VW)] = g[point];
    }
}

// Transposes VW vectors, by dealing out their even and odd lanes again and again.
INLINE void transpose(floatv *v) {
    UNROLL for (int round = 1; round < VW; round *= 2) {
        floatv dealt[VW];
        FOR(i, VW / 2) {
            dealt[i] = (floatv)(v[2 * i].even, v[2 * i + 1].even);
            dealt[VW / 2 + i] = (floatv)(v[2 * i].odd, v[2 * i + 1].odd);
        }
        FOR(i, VW) v[i] = dealt[i];
    }
}

typedef struct {
    int image, g, top, left;  // of its first output
} Block;

// Copies the pixels under a block to pixels[row][column], for VW channels from `channel` on. Padding is zero.
INLINE void read_pixels(__global const real *x, __local floatv *pixels, Block block, int channel) {
    const int left = block.left - PW, end = MIN(TW * TILE + 2, W - left), first = left < 0 ? -left : 0;
    for (int i = 0; i < TH * TILE + 2; i++, pixels += PIXELS_PITCH) {
        const int row = block.top - PH + i;
        const bool inside = row >= 0 && row < H;
        for (int j = first; inside && j < end; j += X_NHWC ? 1 : VW) {
#if X_NHWC
            pixels[j] = LOADV_ANY(x, (((block.image * H + row) * W + left + j) * MATRICES + block.g) * CG + channel);
#else
            const int at = (((block.image * MATRICES + block.g) * CG + channel) * H + row) * W + left + j;
            if (at + (VW - 1) * H * W + VW <= B_SIZE) {
                floatv v[VW];
                FOR(lane, VW) v[lane] = LOADV_ANY(x, at + lane * H * W);
                transpose(v);
                FOR(column, VW) pixels[j + column] = v[column];
            } else {  // whole vectors would reach past the end of x
                for (int column = 0; column < MIN(VW, end - j); column++)
                    FOR(lane, VW) ((__local float *)(pixels + j + column))[lane] = LOAD(x, at + lane * H * W + column);
            }
#endif
        }
        for (int j = 0; j < TW * TILE + 2; j++)
            if (!inside || j < first || j >= end) pixels[j] = 0.0f;
    }
}

// Adds a row of the old y in NCHW to its first `end` pixels, before any of that row is overwritten.
INLINE void add_residual(__global const real *row, __local floatv *pixels, int end) {
    for (int next = 0; next < end; next += VW) {
        const int j = end < VW ? 0 : MIN(next, end - VW);
        floatv v[VW];
        FOR(lane, VW) {
            Lanes line = {(floatv)0.0f};
            if (end >= VW) line.all = LOADV_ANY(row, lane * PIXELS + j);
            for (int column = 0; end < VW && column < end; column++) line.lane[column] = LOAD(row, lane * PIXELS + column);
            v[lane] = line.all;
        }
        transpose(v);
        FOR(column, VW) if (j + column >= next) pixels[j + column] += v[column];
    }
}

// Stores pixels[row][column] as a block's outputs, for VW filters from `filter` on.
INLINE void write_pixels(MATRIX_OPERANDS, __local floatv *pixels, Block block, int filter) {
    const int end = MIN(TW * TILE, OW - block.left);
    for (int i = 0; i < MIN(TH * TILE, OH - block.top); i++, pixels += PIXELS_PITCH) {
        const int first = C_AT(block.g, filter, block.image * PIXELS + (block.top + i) * OW + block.left);
#if Y_NHWC
        for (int j = 0; j < end; j++) {
            floatv output = pixels[j];
            if (READS_C) output += LOADV_ANY(c, first + j * MATRICES * FG);
            output = ACTIVATED(output);
            OUTPUTV_ANY(c, first + j * MATRICES * FG, output);
        }
#else
        if (READS_C) add_residual(c + first, pixels, end);
        for (int next = 0; next < end; next += VW) {
            const int j = end < VW ? 0 : MIN(next, end - VW);  // the last vector overlaps the one before
            floatv v[VW];
            FOR(column, VW) v[column] = pixels[j + column];
            transpose(v);
            FOR(lane, VW) {
                const Lanes line = {ACTIVATED(v[lane])};
                if (end >= VW) {
                    OUTPUTV_ANY(c, first + lane * PIXELS + j, line.all);
                } else {
                    for (int column = 0; column < end; column++)
                        OUTPUT(c, first + lane * PIXELS + column, line.lane[column]);
                }
            }
        }
#endif
    }
}

#define TILE_AT(pixels, tile) ((pixels) + (tile) / TW * TILE * PIXELS_PITCH + (tile) % TW * TILE)

INLINE void transform_block(__local const floatv *pixels, __local floatv *inputs) {
    for (int tile = 0; tile < TILES; tile++) {
        floatv d[POINTS];
        FOR(i, SIDE) {
            FOR(j, SIDE) d[i * SIDE + j] = TILE_AT(pixels, tile)[i * PIXELS_PITCH + j];
            transform_inputs(d + i * SIDE, 1);
        }
        FOR(j, SIDE) {
            transform_inputs(d + j, SIDE);
            FOR(i, SIDE) inputs[(i * SIDE + j) * INPUTS_PITCH + tile * (CG / VW)] = d[i * SIDE + j];
        }
    }
}

// Multiplies one point's matrices, and prefetches the next point's filters. Rows past the last tile repeat it.
INLINE void multiply(__local const float *inputs, __global const floatv *filters, __local floatv *sums) {
    __global const floatv *ahead = filters + CG * NV;
    _Pragma("unroll 1") for (int first = 0; first < TILES; first += MR) {
        floatv sum[MR][NV];
        __local const float *rows[MR];
        FOR(i, MR) {
            rows[i] = inputs + (TILES % MR ? MIN(first + i, TILES - 1) : first + i) * CG;
            FOR(v, NV) sum[i][v] = 0.0f;
        }
        _Pragma("unroll 2") for (int channel = 0; channel < CG; channel++) {
            FOR(v, CEIL_DIV(NV * MR, TILE_ROWS)) PREFETCH(ahead++);
            floatv right[NV];
            FOR(v, NV) right[v] = filters[channel * NV + v];
            FOR(i, MR) FOR(v, NV) sum[i][v] += rows[i][channel] * right[v];
        }
        FOR(i, MR) FOR(v, NV) sums[(first + i) * NV + v] = sum[i][v];
    }
}

INLINE void finish_block(__local const floatv *sums, __local floatv *pixels, const floatv *biases) {
    for (int tile = 0; tile < TILES; tile++) {
        floatv m[POINTS];
        FOR(j, SIDE) {
            FOR(i, SIDE) m[i * SIDE + j] = sums[(i * SIDE + j) * SUMS_PITCH + tile * NV];
            transform_sums(m + j, SIDE);
        }
        FOR(i, TILE) {
            transform_sums(m + i * SIDE, 1);
            FOR(j, TILE) TILE_AT(pixels, tile)[i * PIXELS_PITCH + j] = m[i * SIDE + j] + *biases;
        }
    }
}

HOT void convolve(__global const floatv *filters, MATRIX_OPERANDS, __local floatv *pixels, __local floatv *inputs,
                  __local floatv *sums, int id) {
    const int number = id / PARTS, layer = number / (BLOCKS_DOWN * BLOCKS_ACROSS);
    const int top = number / BLOCKS_ACROSS % BLOCKS_DOWN * TH * TILE, left = number % BLOCKS_ACROSS * TW * TILE;
    const Block block = {layer / MATRICES, layer % MATRICES, top, left};
    for (int channel = 0; channel < CG; channel += VW) {
        read_pixels(b, pixels, block, channel);
        transform_block(pixels, inputs + channel / VW);
    }

    const int first = id % PARTS * OWN_PANELS;
    for (int panel = first; panel < MIN(first + OWN_PANELS, FILTER_PANELS); panel++) {
        for (int point = 0; point < POINTS; point++) {
            const size_t matrix = (block.g * FILTER_PANELS + panel) * POINTS + point;
            multiply((__local const float *)(inputs + point * INPUTS_PITCH), filters + matrix * (CG * NV),
                     sums + point * SUMS_PITCH);
        }
        for (int v = 0; v < NV; v++) {
            const int filter = (panel * NV + v) * VW;
            const floatv biases = HAS_BIAS ? LOADV_ANY(bias, block.g * FG + filter) : (floatv)0.0f;
            finish_block(sums + v, pixels, &biases);
            write_pixels(MATRIX_NAMES, pixels, block, filter);
        }
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void winograd(__global const floatv *restrict filters, MATRIX_ARGUMENTS) {
    __local floatv pixels[(TH * TILE + 2) * PIXELS_PITCH], inputs[POINTS * INPUTS_PITCH], sums[POINTS * SUMS_PITCH];
    convolve(filters, MATRIX_NAMES, pixels, inputs, sums, get_global_id(0));
}

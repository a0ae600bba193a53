// Groups of one or a few input channels, for CPUs: depthwise layers, and the first layer of a net that takes images.
// A work-item takes ROWS rows of each of PLANES output planes. It copies the input under them, padded, and with the
// columns dealt out by stride, so every tap is a plain vector load. BLOCK rows of FILTERS planes share those loads.
#include "layout.h"
#include "products/matrix.h"

#define BANDS CEIL_DIV(OH, ROWS)
#define SPAN_OF(rows) (((rows) - 1) * SH + (KH - 1) * DH + 1)
#define SPAN_H SPAN_OF(CEIL_DIV(MIN(ROWS, OH), BLOCK) * BLOCK)
#define PITCH (CEIL_DIV(OW, VW) * VW + (KW - 1) * DW / SW)
#define LINE(band, r, phase) ((band) + ((r) * SW + (phase)) * PITCH)
#define COLUMNS_AT_ONCE (FILTERS > 1 ? 1 : KW)
#define FOR_BLOCK(f, i) UNROLL for (int f = 0; f < FILTERS; f++) UNROLL for (int i = 0; i < BLOCK; i++)

// Slot j of a line holds column j * SW + phase - PW. The padding is the same for every plane, so only the first writes it.
INLINE void fill(__local float *band, __global const real *plane, int top, bool is_first) {
    for (int r = 0; r < SPAN_H; r++) {
        const int row = top * SH - PH + r;
        UNROLL for (int phase = 0; phase < SW; phase++) {
            const int first = MIN((PW - phase + SW - 1) / SW, PITCH), end = MIN((W + PW - phase + SW - 1) / SW, PITCH);
            __local float *line = LINE(band, r, phase);
            if ((uint)row < H) {
                for (int j = 0; is_first && j < first; j++) line[j] = 0.0f;
                INDEPENDENT for (int j = first; j < end; j++) line[j] = LOAD(plane, row * W + j * SW + phase - PW);
                for (int j = end; is_first && j < PITCH; j++) line[j] = 0.0f;
            } else if (is_first) {
                for (int j = 0; j < PITCH; j++) line[j] = 0.0f;
            }
        }
    }
}

// Stores a vector of one plane's sums, at `at` among the `count` that the band has from c[first] on.
INLINE void store_sums(MATRIX_OPERANDS, int first, int at, int count, const floatv *sum) {
    const Lanes line = {ACTIVATED(*sum)};
    if (at + VW <= count) {  // a vector longer than a row spills into rows that are stored after it
        OUTPUTV_ANY(c, first + at, line.all);
    } else if (OW < VW && at < count) {
        for (int lane = 0; lane < OW; lane++) OUTPUT(c, first + at + lane, line.lane[lane]);
    }
}

// Computes `rows` rows of the planes from `filter` on, and stores the first one's from c[first] on.
INLINE void convolve(__global const real *a, MATRIX_OPERANDS, __local const float *band, int filter, int first, int rows) {
    for (int top = 0; top < rows; top += BLOCK) {
        for (int next = 0; next < OW; next += VW) {
            const int j = OW < VW ? 0 : MIN(next, OW - VW);  // the last vector overlaps the one before
            floatv sum[FILTERS][BLOCK];
            FOR_BLOCK(f, i) sum[f][i] = HAS_BIAS ? LOAD(bias, filter + f) : 0.0f;
            UNROLL_BY(1) for (int channel = 0; channel < CG; channel++) {
                __global const real *weights = a + filter * K + channel * (KH * KW);
                UNROLL_BY(COLUMNS_AT_ONCE) for (int kw = 0; kw < KW; kw++) {
                    __local const float *under = LINE(band, channel * SPAN_H + top * SH, kw * DW % SW) + j + kw * DW / SW;
                    UNROLL for (int kh = 0; kh < KH; kh++) {
                        FOR_BLOCK(f, i) {
                            const floatv x = *(__local const loose_floatv *)LINE(under, i * SH + kh * DH, 0);
                            sum[f][i] += LOAD(weights, f * K + kh * KW + kw) * x;
                        }
                    }
                }
            }
            FOR_BLOCK(f, i) store_sums(MATRIX_NAMES, first + f * PIXELS, (top + i) * OW + j, rows * OW, &sum[f][i]);
        }
    }
}

HOT void planes(__global const real *a, MATRIX_OPERANDS, __local float *band, int id) {
    const int first = id / BANDS * PLANES, top = id % BANDS * ROWS, rows = BANDS > 1 ? MIN(ROWS, OH - top) : OH;
    for (int plane = first; plane < MIN(first + PLANES, IMAGES * MATRICES * M); plane += FILTERS) {
        const bool begins_group = plane == first || plane % M == 0;
        for (int channel = 0; begins_group && channel < CG; channel++)
            fill(LINE(band, channel * SPAN_H, 0), b + (plane / M * CG + channel) * (H * W), top, plane == first);
        convolve(a, MATRIX_NAMES, band, plane % (MATRICES * M), plane * PIXELS + top * OW, rows);
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void bands(__global const real *restrict a, MATRIX_ARGUMENTS) {
    __local float band[CG * SPAN_H * SW * PITCH];
    planes(a, MATRIX_NAMES, band, get_global_id(0));
}

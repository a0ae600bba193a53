// Depthwise (one input channel a group) for CPUs. A work-item takes ROWS rows of each of PLANES output planes. It copies
// the input under them, padded, and with the columns dealt out by stride, so every tap is a plain vector load.
// BLOCK rows are summed at a time, and share those loads.
#include "layout.h"
#include "products/matrix.h"

#define BANDS CEIL_DIV(OH, ROWS)
#define SPAN_OF(rows) (((rows) - 1) * SH + (KH - 1) * DH + 1)
#define SPAN_H SPAN_OF(CEIL_DIV(MIN(ROWS, OH), BLOCK) * BLOCK)
#define PITCH (CEIL_DIV(OW, VW) * VW + (KW - 1) * DW / SW)
#define LINE(band, r, phase) ((band) + ((r) * SW + (phase)) * PITCH)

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

// Computes `rows` rows of one plane from the band, and stores them from c[first] on.
INLINE void convolve(__global const real *weights, MATRIX_OPERANDS, __local const float *band, float start, int first,
                     int rows) {
    for (int top = 0; top < rows; top += BLOCK) {
        for (int next = 0; next < OW; next += VW) {
            const int j = OW < VW ? 0 : MIN(next, OW - VW);  // the last vector overlaps the one before
            floatv sum[BLOCK];
            UNROLL for (int i = 0; i < BLOCK; i++) sum[i] = start;
            UNROLL for (int kw = 0; kw < KW; kw++) {
                __local const float *under = LINE(band, top * SH, kw * DW % SW) + j + kw * DW / SW;
                UNROLL for (int kh = 0; kh < KH; kh++) {
                    const float weight = LOAD(weights, kh * KW + kw);
                    UNROLL for (int i = 0; i < BLOCK; i++)
                        sum[i] += weight * *(__local const loose_floatv *)LINE(under, i * SH + kh * DH, 0);
                }
            }
            UNROLL for (int i = 0; i < BLOCK; i++) {
                const int at = (top + i) * OW + j;
                const Lanes line = {ACTIVATED(sum[i])};
                if (at + VW <= rows * OW) {  // a vector longer than a row spills into rows that are stored after it
                    OUTPUTV_ANY(c, first + at, line.all);
                } else if (OW < VW && top + i < rows) {
                    for (int lane = 0; lane < OW; lane++) OUTPUT(c, first + at + lane, line.lane[lane]);
                }
            }
        }
    }
}

HOT void planes(__global const real *a, MATRIX_OPERANDS, __local float *band, int id) {
    const int first = id / BANDS * PLANES, top = id % BANDS * ROWS;
    for (int plane = first; plane < MIN(first + PLANES, IMAGES * MATRICES * M); plane++) {
        const int channel = plane % (MATRICES * M), rows = BANDS > 1 ? MIN(ROWS, OH - top) : OH;
        fill(band, b + plane / M * (H * W), top, plane == first);
        convolve(a + channel * (KH * KW), MATRIX_NAMES, band, HAS_BIAS ? LOAD(bias, channel) : 0.0f,
                 plane * PIXELS + top * OW, rows);
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void depthwise_cpu(__global const real *restrict a, MATRIX_ARGUMENTS) {
    __local float band[SPAN_H * SW * PITCH];
    planes(a, MATRIX_NAMES, band, get_global_id(0));
}

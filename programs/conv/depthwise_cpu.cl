// Depthwise (one input channel a group) for CPUs. A work-item takes ROWS rows of one output plane. It copies
// the input under them, padded, and with the columns dealt out by stride, so every tap is a plain vector load.
#include "layout.h"
#include "products/matrix.h"

#define BANDS CEIL_DIV(OH, ROWS)
#define SPAN_H ((MIN(ROWS, OH) - 1) * SH + (KH - 1) * DH + 1)
#define PITCH (CEIL_DIV(OW, VW) * VW + (KW - 1) * DW / SW)

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void depthwise_cpu(__global const real *restrict a, MATRIX_ARGUMENTS) {
    __local float band[SPAN_H][SW][PITCH];
    const int plane = get_global_id(0) / BANDS, top = get_global_id(0) % BANDS * ROWS;
    const int channel = plane % (MATRICES * M);

    for (int r = 0; r < SPAN_H; r++) {
        const int row = top * SH - PH + r;
        const bool inside = (uint)row < H;
        __global const real *x = b + (plane / M * H + (inside ? row : 0)) * W;
        UNROLL for (int phase = 0; phase < SW; phase++) {
            // Slot j holds column j * SW + phase - PW.
            const int first = MIN((PW - phase + SW - 1) / SW, PITCH), end = MIN((W + PW - phase + SW - 1) / SW, PITCH);
            __local float *line = band[r][phase];
            if (inside) {
                for (int j = 0; j < first; j++) line[j] = 0.0f;
                for (int j = first; j < end; j++) line[j] = LOAD(x, j * SW + phase - PW);
                for (int j = end; j < PITCH; j++) line[j] = 0.0f;
            } else {
                for (int j = 0; j < PITCH; j++) line[j] = 0.0f;
            }
        }
    }

    float weights[KH * KW];
    UNROLL for (int tap = 0; tap < KH * KW; tap++) weights[tap] = LOAD(a, channel * (KH * KW) + tap);
    const float start = HAS_BIAS ? LOAD(bias, channel) : 0.0f;
    for (int i = 0; i < min(ROWS, OH - top); i++) {
        const int at = plane * PIXELS + (top + i) * OW;
        for (int next = 0; next < OW; next += VW) {
            const int j = OW < VW ? 0 : MIN(next, OW - VW);  // the last vector overlaps the one before
            Lanes sum = {(floatv)start};
            UNROLL for (int tap = 0; tap < KH * KW; tap++) {
                const int across = tap % KW * DW;
                __local const float *under = &band[i * SH + tap / KW * DH][across % SW][j + across / SW];
                sum.all += weights[tap] * *(__local const loose_floatv *)under;
            }
            sum.all = ACTIVATED(sum.all);
            if (OW >= VW) {
                OUTPUTV_ANY(c, at + j, sum.all);
            } else {
                UNROLL for (int lane = 0; lane < MIN(OW, VW); lane++) OUTPUT(c, at + lane, sum.lane[lane]);
            }
        }
    }
}

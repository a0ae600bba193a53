// For another axis than the last, on CPUs. A work-item takes a band of BAND vectors of VW columns, and goes
// down it three times: for the maxima, for the sums, which are compensated, and for y.
#include "exponential.h"

#define BANDS CEIL_DIV(INNER, BAND * VW)
#define REST (INNER % VW)

// Runs `body` with each vector `v` of the band, the j-th of its row, which starts at `at`.
#define FOR_BAND(body)                                                                      \
    for (int row = 0; row < WIDTH; row++) {                                                 \
        for (int j = 0, at = row * INNER; j < vectors; j++, at += VW) {                     \
            Lanes v = {(floatv)0.0f};                                                       \
            const bool whole = !REST || (j + 1) * VW <= columns;                            \
            if (whole) v.all = LOADV_ANY(x, at);                                            \
            else for (int i = 0; i < REST; i++) v.lane[i] = LOAD(x, at + i);                \
            v.all = SIGNED(v.all);                                                          \
            body                                                                            \
        }                                                                                   \
    }

HOT void band(SOFTMAX_OPERANDS, int columns) {
    const int vectors = CEIL_DIV(columns, VW);
    floatv top[BAND], lost[BAND];
    Lanes sum[BAND];
    for (int j = 0; j < vectors; j++) top[j] = LOWEST, sum[j].all = lost[j] = 0.0f;
    FOR_BAND(top[j] = LARGER(v.all, top[j]);)
    FOR_BAND({
        floatv term = scale * (v.all - top[j]);
        exponential(&term);
        term -= lost[j];
        const floatv next = sum[j].all + term;
        lost[j] = (next - sum[j].all) - term;
        sum[j].all = next;
    })
    for (int j = 0; j < vectors; j++)
        for (int i = 0; i < VW; i++) sum[j].lane[i] = SHARE(sum[j].lane[i]);
    FOR_BAND({
        v.all = scale * (v.all - top[j]);
        conclude(&v.all, &sum[j].all);
        if (whole) STOREV_ANY(y, at, v.all);
        else for (int i = 0; i < REST; i++) STORE(y, at + i, v.lane[i]);
    })
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void vector_columns(SOFTMAX_ARGUMENTS) {
    const int first = get_global_id(0) % BANDS * (BAND * VW), start = get_global_id(0) / BANDS * (WIDTH * INNER) + first;
    band(x + start, y + start, scale, min(BAND * VW, INNER - first));
}

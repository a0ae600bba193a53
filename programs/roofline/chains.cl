// y = x, put through `steps` multiply-adds. A work-item keeps CHAINS independent vectors of VW floats going,
// to hide the latency of each. The factors are arguments, so the compiler cannot shorten the loop.
#include "element.h"

// A group takes TURNS blocks in turn. Within one, neighbouring work-items take neighbouring vectors.
#define AT(i) ((first + (i) * WG) * VW)

HOT void block(__global const real *x, __global real *y, int first, int steps, float factor, float addend) {
    floatv v[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) v[i] = AT(i) < WIDTH ? LOADV(x, AT(i)) : (floatv)0.0f;
    _Pragma("unroll 32") for (int step = 0; step < steps; step++)
        UNROLL for (int i = 0; i < CHAINS; i++) v[i] = v[i] * factor + addend;
    UNROLL for (int i = 0; i < CHAINS; i++) if (AT(i) < WIDTH) STOREV(y, AT(i), v[i]);
}

__kernel void chains(__global const real *restrict x, __global real *restrict y, float factor, float addend) {
    for (int turn = 0; turn < TURNS; turn++)
        block(x, y, (get_group_id(0) * TURNS + turn) * WG * CHAINS + get_local_id(0), STEPS, factor, addend);
}

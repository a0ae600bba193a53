#include "layout.h"
#include "matrix_cpu.h"

// Turns the forward pass's weights into a plain b, ahead of time. A work-item takes 16 of their rows.
__kernel void transpose(__global const real *restrict w, __global real *restrict turned) {
    const int first = get_global_id(0) * 16;
    for (int k = 0; k < K; k++)
        for (int n = first; n < min(first + 16, N); n++) STORE(turned, k * N + n, LOAD(w, n * K + k));
}

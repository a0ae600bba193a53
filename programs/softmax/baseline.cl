// One row a work-item, in three passes. The sum is compensated, to stay right on rows of any length.
#include "softmax.h"

__kernel void baseline(SOFTMAX_ARGUMENTS) {
    if (get_global_id(0) >= ROWS) return;
    const int start = get_global_id(0) / INNER * (WIDTH * INNER) + get_global_id(0) % INNER;
    x += start;
    y += start;
    float top = LOWEST, sum = 0.0f, lost = 0.0f;
    for (int i = 0; i < WIDTH * INNER; i += INNER) top = fmax(top, SIGNED(LOAD(x, i)));
    for (int i = 0; i < WIDTH * INNER; i += INNER) {
        const float term = exp(scale * (SIGNED(LOAD(x, i)) - top)) - lost, next = sum + term;
        lost = (next - sum) - term;
        sum = next;
    }
    for (int i = 0; i < WIDTH * INNER; i += INNER) {
        const float exponent = scale * (SIGNED(LOAD(x, i)) - top);
        STORE(y, i, LOG ? exponent - log(sum) : exp(exponent) / sum);
    }
}

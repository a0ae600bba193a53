// One row a work-item.
#include "norm.h"

__kernel void baseline(NORM_PARAMETERS(restrict)) {
    const int row = get_global_id(0);
    if (row >= ROWS) return;
    x += row * WIDTH;
    y += row * WIDTH;
    float centre = 0.0f, distances = 0.0f, squares = 0.0f;
    for (int at = 0; LAYER && at < WIDTH; at++) centre += LOAD(x, at);
    centre /= WIDTH;
    for (int at = 0; at < WIDTH; at++) {
        const float distance = LOAD(x, at) - centre;
        distances += distance;
        squares += distance * distance;
    }
    CONCLUDE(distances, squares)
    for (int at = 0; at < WIDTH; at++) STORE(y, at, NORMALISED(LOAD(x, at) - centre, at, LOAD));
}

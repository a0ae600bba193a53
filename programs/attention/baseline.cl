// One element of y a work-item, which computes all of its row's scores.
#include "attention.h"

__kernel void baseline(ATTENTION_PARAMETERS(restrict)) {
    const int id = get_global_id(0), g = id / (ROWS * SIZE), row = id / SIZE % ROWS, d = id % SIZE;
    if (g >= MATRICES) return;
    const int in_use = IN_USE(g);
    float top = NO_TOP, sum = 0.0f, weighted = 0.0f;
    for (int key = FIRST_SEEN(row, row, in_use); key < SEEN(row, in_use); key++) {
        float product = 0.0f;
        for (int i = 0; i < SIZE; i++) product += LOAD(q, Q_AT(g, row) + i) * LOAD(k, K_AT(g, key) + i);
        const float score = SCORE(product, g, row, key), higher = HIGHER(score, top);
        const float decay = exp(top - higher), share = exp(score - higher);
        sum = sum * decay + share;
        weighted = weighted * decay + share * LOAD(v, V_AT(g, key) + d);
        top = higher;
    }
    deliver(ATTENTION_NAMES, 0, g, row, d, weighted, top, sum);
}

// For CPUs. A work-item keeps TN rows of w in its cache and takes the rows of x TM at a time. The loop over k
// is in the form that compilers turn into their instructions for sums of narrow products.
#include "int8.h"

#define FOR_BLOCK(i, j) UNROLL for (int i = 0; i < TM; i++) UNROLL for (int j = 0; j < TN; j++)

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void int8_cpu(INT8_PARAMETERS(restrict)) {
    const int n = get_global_id(0) * TN;
    for (int m = 0; m < M; m += TM) {
        __global const uchar *left[TM];
        __global const char *right[TN];
        uint sum[TM][TN];
        FOR_BLOCK(i, j) left[i] = x + min(m + i, M - 1) * K, right[j] = w + min(n + j, N - 1) * K, sum[i][j] = 0;
#if NATIVE_VW > 1
#pragma clang loop vectorize_width(16) interleave_count(1)
#endif
        for (int k = 0; k < K; k++) FOR_BLOCK(i, j) sum[i][j] += left[i][k] * right[j][k];
        FOR_BLOCK(i, j) if (m + i < M && n + j < N) finish(INT8_NAMES, m + i, n + j, sum[i][j]);
    }
}

// How the GPU variants read a row as aligned vectors of VW elements, whatever its width. Those are its
// body. The elements before and after that are strays, and the first work-items take one each.
#pragma once
#include "softmax.h"
#include "gpu/shuffle.h"

#define RAGGED (WIDTH % VW != 0)
// A body starts on a whole cache line where there are work-items enough for that many strays.
#define BODY_ALIGNMENT (LANES >= 128 && WIDTH >= 1024 ? 128 / (CK_FLOAT16 ? 2 : 4) : VW)
#define LONGEST_BODY (WIDTH / VW * VW)
#define SHORTEST_BODY (RAGGED ? LONGEST_BODY - BODY_ALIGNMENT : WIDTH)

// A row is a vector, because Mesa's compiler keeps a structure that passes between functions in private memory.
typedef int3 Row;
#define BODY(row) (row).s0    // where the body starts in x and y
#define LENGTH(row) (row).s1  // its elements
#define STRAY(row) (row).s2   // where this work-item's stray is, or -1

// `member` counts through all the work-items that share the row.
INLINE Row row_number(int number, int member) {
    const int start = number * WIDTH, head = RAGGED ? -start & (BODY_ALIGNMENT - 1) : 0;
    const int length = RAGGED ? (WIDTH - head) & -VW : WIDTH;
    const int stray = member < head ? member : member + length;
    return (Row)(start + head, length, RAGGED && stray < WIDTH ? start + stray : -1);
}

#define LOAD_STRAY(row) (STRAY(row) >= 0 ? SIGNED(LOAD(x, STRAY(row))) : -INFINITY)

// POWER is exp(scale * difference). NVIDIA's own exponential is far more exact than a float16 result needs.
#if (PTX || VOLTA_PTX) && CK_FLOAT16
INLINE float __attribute__((overloadable)) quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#if VW > 1
INLINE floatv __attribute__((overloadable)) quick_exp2(floatv x) {
    Lanes lanes = {x};
    UNROLL for (int i = 0; i < VW; i++) lanes.lane[i] = quick_exp2(lanes.lane[i]);
    return lanes.all;
}
#endif
#define POWER(difference) quick_exp2(fmin(scale * M_LOG2E_F, FLT_MAX) * (difference))
#else
#define POWER(difference) exp(scale * (difference))
#endif
#define ROW_RESULT(difference, share) (LOG ? scale * (difference) - (share) : POWER(difference) * (share))

// Adds `count` vectors to a running maximum and sum, rescaling the sum as the maximum grows.
INLINE void include_in_sum(float *top, float *sum, const floatv *v, int count, float scale) {
    floatv tops_here = *top, sums_here = 0.0f;
    UNROLL for (int i = 0; i < count; i++) tops_here = fmax(v[i], tops_here);
    float new_top, added;
    FOLD_LANES(new_top, fmax, tops_here)
    UNROLL for (int i = 0; i < count; i++) sums_here += POWER(v[i] - new_top);
    FOLD_LANES(added, ADD, sums_here)
    *sum = *sum * POWER(*top - new_top) + added;
    *top = new_top;
}

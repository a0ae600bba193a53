// A work-item takes TURNS elements one by one, in a loop that a CPU's compiler turns into vectors.
#include "absdiff.h"

STREAM_KERNEL absdiff(ABSDIFF_ARGUMENTS) {
    const int first = get_global_id(0) * TURNS, end = min(first + TURNS, SIZE);
    for (int at = first; at < end; at++) out[at] = distance_of(a[at], b[at]);
}

// The exponential of the CPU variants.
#pragma once
#include "attention.h"

// Replaces each distance below the top with its exponential, as 2^whole times a polynomial in the fraction. The
// relative error grows with the distance, and so stays below a rounding of the top's own share.
INLINE void to_shares(floatv *distance) {
    const floatv power = *distance * M_LOG2E_F;
    const floatv rounded = power + 0x1.8p23f;  // the whole number is in its low bits
    const floatv f = power - (rounded - 0x1.8p23f);
    const floatv fraction =
        1.0f + f * (6.93147182e-1f + f * (2.40226477e-1f + f * (5.55033237e-2f + f * (9.61843692e-3f +
        f * (1.33988750e-3f + f * 1.53533620e-4f)))));
    const floatv whole = __builtin_astype((__builtin_astype(rounded, intv) + 127) << 23, floatv);
    *distance = power < -125.0f ? 0.0f : fraction * whole;
}

// The exponential of the CPU variants.
#pragma once
#include "softmax.h"

// e^v for v <= 0, within 2 ulp: v = n ln 2 + r, then a polynomial in r, then n into the exponent's bits.
// Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
INLINE void exponential(floatv *v) {
    const floatv shifted = *v * M_LOG2E_F + 12582912.0f, n = shifted - 12582912.0f;
    const floatv r = (*v - n * 0.693359375f) + n * 2.12194440e-4f;
    floatv e = r * 1.38145597e-03f + 8.36873558e-03f;
    e = e * r + 4.16683899e-02f;
    e = e * r + 1.66665205e-01f;
    e = e * r + 4.99999934e-01f;
    e = e * r + 1.0f;
    e = e * r + 1.0f;
    e *= PASTE(as_float, VW)((PASTE(as_int, VW)(shifted) + 127) << 23);
    *v = *v < -87.3f ? 0.0f : e;
}

// RESULT, in place.
INLINE void conclude(floatv *exponent, const floatv *share) {
    if (!LOG) exponential(exponent);
    *exponent = LOG ? *exponent - *share : *exponent * *share;
}

// exp, erf and tanh without a call or a branch, so that a CPU's compiler vectorises a loop that uses them.
// Each is within 6 ulp, and passes NaN on. A result too small for a normal float is 0.
#define always_inlined static inline __attribute__((always_inline))

// x = n ln 2 + r, then a polynomial in r, then n into the exponent's bits, by halves since 2^128 is no float.
// Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
always_inlined float inline_exp(float x) {
    const float above = x < -87.3f ? -87.3f : x, bounded = above > 89.0f ? 89.0f : above;
    const float shifted = bounded * M_LOG2E_F + 12582912.0f, n = shifted - 12582912.0f;
    const float r = (bounded - n * 0.693359375f) + n * 2.12194440e-4f;
    const float tail = 4.99999934e-1f + r * (1.66665205e-1f + r * (4.16683899e-2f + r * (8.36873558e-3f + r * 1.38145597e-3f)));
    const int whole = as_int(shifted) - as_int(12582912.0f), first = whole >> 1;
    const float e = (1.0f + r * (1.0f + r * tail)) * as_float((first + 127) << 23) * as_float((whole - first + 127) << 23);
    return x < -87.3f ? 0.0f : e;
}

// Both are odd, and are 1 from an edge on. Below it they are x P(x^2) / Q(x^2), by a minimax fit.
always_inlined float saturated(float x, float edge, float ratio) {
    const float above = (x < -edge) | (ratio < -1.0f) ? -1.0f : ratio;
    return (x > edge) | (ratio > 1.0f) ? 1.0f : above;
}

always_inlined float inline_erf(float x) {
    const float t = x * x;
    const float p = 1.12837911f + t * (1.90406412e-1f + t * (5.27487174e-2f + t * (3.76561424e-3f + t * (2.84882612e-4f + t * 2.05008723e-6f))));
    const float q = 1.0f + t * (5.02076030e-1f + t * (1.14109084e-1f + t * (1.49692120e-2f + t * (1.16253470e-3f + t * 3.80917081e-5f))));
    return saturated(x, 3.92f, x * p / q);
}

always_inlined float inline_tanh(float x) {
    const float t = x * x;
    const float p = 1.0f + t * (1.33810297e-1f + t * (3.49559262e-3f + t * (2.06091518e-5f + t * 1.33547440e-8f)));
    const float q = 1.0f + t * (4.67143446e-1f + t * (2.58770008e-2f + t * (3.28564201e-4f + t * 7.77659466e-7f)));
    return saturated(x, 9.0f, x * p / q);
}

#undef exp
#undef erf
#undef tanh
#define exp(x) inline_exp(x)
#define erf(x) inline_erf(x)
#define tanh(x) inline_tanh(x)

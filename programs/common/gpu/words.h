// Halves as words. NVIDIA's compiler splits vloada_half4 and vstorea_half4 into an access for each half, but
// not an access to words. Only for HALVES_AS_WORDS, since Mesa's compiler would keep the words in private memory.
#pragma once

#if HALVES_AS_WORDS
INLINE float2 two_from_word(uint word) { return vload_half2(0, (const half *)&word); }
INLINE float4 four_from_words(uint2 words) { return vload_half4(0, (const half *)&words); }

INLINE uint two_to_word(float2 two) {
    uint word;
#if PTX  // converting one float alone takes the slow unit for special functions
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(two.x), "f"(two.y));
#else
    vstore_half2(two, 0, (half *)&word);
#endif
    return word;
}

INLINE uint2 four_to_words(float4 four) { return (uint2)(two_to_word(four.lo), two_to_word(four.hi)); }
#endif

// Tensors are stored as `real` (float, or half if CK_FLOAT16) and computed on as float.
// Half storage needs no extension. `floatv` has VW lanes.
#pragma once

#ifndef VW
#define VW 4
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)

#if VW == 1
typedef float floatv;
#else
typedef PASTE(float, VW) floatv;
typedef PASTE(int, VW) intv;
#endif

// Marks the function that does a CPU kernel's work. A driver older than its CPU may report 16-float vectors
// (NATIVE_VW) and yet compile for AVX2, as PoCL 3.0 does on Zen 4; this function gets AVX-512 all the same.
// It must not be static: the compiler would then build a kernel's local arrays into it, and PoCL would
// share them between threads.
#if VW == 16 && NATIVE_VW == 16 && defined(__x86_64__)
#define HOT __attribute__((noinline, target("avx512f"), min_vector_width(512)))
#else
#define HOT INLINE
#endif

// Asks an x86 CPU to fetch the cache line at p; OpenCL's own prefetch does nothing there. It cannot fault.
#ifdef __x86_64__
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p), 0, 2)
#else
#define PREFETCH(p)
#endif

// Tells a CPU's compiler that the turns of the next loop touch different memory, so that it vectorises them as they are.
#if defined(__x86_64__) || defined(__aarch64__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT
#endif

// A vector at any address. PoCL 3.0's compiler dies on calls that pass 16 floats, vload16 among them.
typedef floatv loose_floatv __attribute__((aligned(4)));

// A vector's lanes by number. Mesa's compiler keeps a union in private memory, so kernels for any GPU avoid it.
typedef union {
    floatv all;
    float lane[VW];
} Lanes;

// Sixteen aligned bytes in one access, which a compiler may split up if the words are used one by one.
#if PTX || VOLTA_PTX
INLINE uint4 load_16_bytes(__global const void *p) {
    uint x, y, z, w;
    asm("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(p));
    return (uint4)(x, y, z, w);
}
#else
#define load_16_bytes(p) (*(__global const uint4 *)(p))
#endif

// One instruction converts eight halves, where PoCL's vload_half8 and vstore_half8 make calls.
#if defined(__F16C__) && defined(__has_builtin)
#if __has_builtin(__builtin_ia32_vcvtph2ps256) && __has_builtin(__builtin_ia32_vcvtps2ph256)
#define F16C 1
typedef short8 loose_short8 __attribute__((aligned(2)));
#define WIDEN8(bits) __builtin_astype(__builtin_ia32_vcvtph2ps256(bits), float8)
#define NARROW8(x) __builtin_astype(__builtin_ia32_vcvtps2ph256(x, 0), short8)  // to nearest even
#endif
#endif

#include "gpu/words.h"

// All take __global pointers. LOAD4 and LOADV need an address aligned to the whole vector; the _ANY forms
// do not.
#if CK_FLOAT16
typedef half real;
#if F16C
#define LOAD(p, i) WIDEN8((short8)(((__global const short *)(p))[i])).s0
#define STORE(p, i, x) (((__global short *)(p))[i] = NARROW8((float8)(x)).s0)
#define LOAD8(p, i) WIDEN8(*(__global const loose_short8 *)((p) + (i)))
#define STORE8(p, i, x) (*(__global loose_short8 *)((p) + (i)) = NARROW8(x))
#else
#define LOAD(p, i) vload_half(0, (p) + (i))
#define STORE(p, i, x) vstore_half(x, 0, (p) + (i))
#define LOAD8(p, i) vload_half8(0, (p) + (i))
#define STORE8(p, i, x) vstore_half8(x, 0, (p) + (i))
#endif
#if HALVES_AS_WORDS
#define LOAD4(p, i) four_from_words(*(__global const uint2 *)((p) + (i)))
#define STORE4(p, i, x) (*(__global uint2 *)((p) + (i)) = four_to_words(x))
#else
#define LOAD4(p, i) vloada_half4(0, (p) + (i))
#define STORE4(p, i, x) vstorea_half4(x, 0, (p) + (i))
#endif
#if VW == 1
#define LOADV_ANY LOAD
#define STOREV_ANY STORE
#elif VW == 8
#define LOADV_ANY LOAD8
#define STOREV_ANY STORE8
#elif VW == 16
#define LOADV_ANY(p, i) (float16)(LOAD8(p, i), LOAD8((p) + 8, i))
#define STOREV_ANY(p, i, x) (STORE8(p, i, (x).lo), STORE8((p) + 8, i, (x).hi))
#else
#define LOADV_ANY(p, i) PASTE(vload_half, VW)(0, (p) + (i))
#define STOREV_ANY(p, i, x) PASTE(vstore_half, VW)(x, 0, (p) + (i))
#endif
#if VW == 1 || VW == 16 || (VW == 8 && F16C)
#define LOADV LOADV_ANY
#define STOREV STOREV_ANY
#elif VW == 8 && PTX  // NVIDIA's driver does not promise that vloada_half8 is one access
INLINE float2 widen(uint pair) {
    float first, second;
    asm("{.reg .b16 lo, hi; mov.b32 {lo, hi}, %2; cvt.f32.f16 %0, lo; cvt.f32.f16 %1, hi;}"
        : "=f"(first), "=f"(second) : "r"(pair));
    return (float2)(first, second);
}
INLINE uint narrow(float first, float second) { return two_to_word((float2)(first, second)); }
INLINE float8 widen8(uint4 v) { return (float8)(widen(v.x), widen(v.y), widen(v.z), widen(v.w)); }
INLINE uint4 narrow8(float8 v) {
    return (uint4)(narrow(v.s0, v.s1), narrow(v.s2, v.s3), narrow(v.s4, v.s5), narrow(v.s6, v.s7));
}
#define LOADV(p, i) widen8(load_16_bytes((p) + (i)))
#define STOREV(p, i, x) (*(__global uint4 *)((p) + (i)) = narrow8(x))
#elif VW == 8 && HALVES_AS_WORDS
INLINE float8 eight_from_words(uint4 words) { return (float8)(four_from_words(words.lo), four_from_words(words.hi)); }
INLINE uint4 eight_to_words(float8 eight) { return (uint4)(four_to_words(eight.lo), four_to_words(eight.hi)); }
#define LOADV(p, i) eight_from_words(load_16_bytes((p) + (i)))
#define STOREV(p, i, x) (*(__global uint4 *)((p) + (i)) = eight_to_words(x))
#elif VW == 2 && HALVES_AS_WORDS
#define LOADV(p, i) two_from_word(*(__global const uint *)((p) + (i)))
#define STOREV(p, i, x) (*(__global uint *)((p) + (i)) = two_to_word(x))
#elif VW == 4
#define LOADV LOAD4
#define STOREV STORE4
#else
#define LOADV(p, i) PASTE(vloada_half, VW)(0, (p) + (i))
#define STOREV(p, i, x) PASTE(vstorea_half, VW)(x, 0, (p) + (i))
#endif
#else
typedef float real;
#define LOAD(p, i) ((p)[i])
#define STORE(p, i, x) ((p)[i] = (x))
#define LOAD4(p, i) (*(__global const float4 *)((p) + (i)))
#define STORE4(p, i, x) (*(__global float4 *)((p) + (i)) = (x))
#define LOADV(p, i) (*(__global const floatv *)((p) + (i)))
#define STOREV(p, i, x) (*(__global floatv *)((p) + (i)) = (x))
#define LOADV_ANY(p, i) (*(__global const loose_floatv *)((p) + (i)))
#define STOREV_ANY(p, i, x) (*(__global loose_floatv *)((p) + (i)) = (x))
#endif

// For a float or a vector. Unlike fmax, it lets NaN through.
#define RECTIFY(x) ((x) < 0.0f ? 0.0f : (x))

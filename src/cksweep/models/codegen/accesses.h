// The loops and the vector accesses of generated kernels. Every address is aligned to its whole vector.
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)

// A CPU's compiler vectorises a loop better than the statements that it would unroll into. By itself it takes at most
// 8 lanes at a time. Those that are left over run one by one.
#if IN_RUNS && (defined(__x86_64__) || defined(__aarch64__))
#define LANES_AT_ONCE(count) (count % 16 < count / 8 ? 16 : count % 8 < count / 4 ? 8 : count < 4 ? 1 : 4)
#define VECTORISED(width, times) \
    PRAGMA(clang loop vectorize(assume_safety) vectorize_width(width) interleave_count(times) unroll(disable))
#define EACH_LANE(count) VECTORISED(LANES_AT_ONCE(count), count % 32 ? 1 : 2) for (int lane = 0; lane < count; lane++)
#elif IN_RUNS
#define EACH_LANE(count) UNROLL_BY(1) for (int lane = 0; lane < count; lane++)
#else
#define EACH_LANE(count) UNROLL for (int lane = 0; lane < count; lane++)
#endif

// Mesa inlines every function by itself, but keeps in memory the arrays of one that clang has inlined.
#ifdef __SPIRV64__
#define EPILOGUE_FUNCTION static inline
#else
#define EPILOGUE_FUNCTION INLINE
#endif

// The first or the second float of the pair that starts at p[2 * i].
#if defined(__x86_64__)
typedef ulong loose_pair __attribute__((aligned(4), may_alias));
#define HALF_OF_PAIR(p, i, second) as_float((uint)(((__global const loose_pair *)(p))[i] >> 32 * second))
#else
#define HALF_OF_PAIR(p, i, second) (p)[2 * (i) + second]
#endif

// NVIDIA's compiler may split a vector that is used a word at a time, and moves only such loads ahead of stores.
#if PTX
static inline uint4 LOAD_16_BYTES(__global const void *p) {
    uint x, y, z, w;
    asm("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(p));
    return (uint4)(x, y, z, w);
}
static inline uint2 LOAD_8_BYTES(__global const void *p) {
    uint x, y;
    asm("ld.global.nc.v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(p));
    return (uint2)(x, y);
}
static inline void STORE_8_BYTES(__global void *p, uint2 words) {
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(p), "r"(words.x), "r"(words.y));
}
#else
#define LOAD_16_BYTES(p) (*(__global const uint4 *)(p))
#define LOAD_8_BYTES(p) (*(__global const uint2 *)(p))
#define STORE_8_BYTES(p, words) (*(__global uint2 *)(p) = (words))
#endif

static inline float COMPONENT(float4 texel, int at) {
    const float2 pair = at & 2 ? texel.hi : texel.lo;
    return at & 1 ? pair.y : pair.x;
}

// A driver may truncate the floats that it writes to an image of halves. Adding 2^13 times a float's power of two
// rounds away the bits that a half lacks, and needs no private memory, as vstore_half would.
static inline float4 ROUNDED_TO_HALVES(float4 texel) {
    const float4 power = clamp(as_float4(as_uint4(texel) & 0x7F800000u), 0x1p-14f, 0x1p16f);
    const float4 rounded = fabs(texel) + 0x1p13f * power - 0x1p13f * power;
    return copysign(select(rounded, (float4)INFINITY, rounded > 65504.0f), texel);
}

// The larger of two floats, or NaN if either is.
#if PTX
static inline float LARGER_FLOAT(float a, float b) {
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
}
#else
#define LARGER_FLOAT(a, b) ((a > b) | (a != a) ? a : b)
#endif

// A correctly rounded quotient. NVIDIA's own may be two bits off, which moves a tie between two levels.
#if PTX
static inline float EXACT_QUOTIENT(float a, float b) {
    asm("div.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#else
#define EXACT_QUOTIENT(a, b) ((a) / (b))
#endif

#if HALVES_AS_WORDS  // NVIDIA's compiler splits vloada_half and vstorea_half into an access for each half
#if PTX
static inline float2 as_floats2(uint word) {
    float first, second;
    asm("{.reg .b16 lo, hi; mov.b32 {lo, hi}, %2; cvt.f32.f16 %0, lo; cvt.f32.f16 %1, hi;}"
        : "=f"(first), "=f"(second) : "r"(word));
    return (float2)(first, second);
}
static inline uint as_halves2(float2 pair) {
    uint word;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(pair.x), "f"(pair.y));
    return word;
}
#else
static inline float2 as_floats2(uint word) { return vload_half2(0, (const half *)&word); }
static inline uint as_halves2(float2 pair) {
    uint word;
    vstore_half2(pair, 0, (half *)&word);
    return word;
}
#endif
static inline float4 as_floats4(uint2 words) { return (float4)(as_floats2(words.x), as_floats2(words.y)); }
static inline float8 as_floats8(uint4 words) { return (float8)(as_floats4(words.lo), as_floats4(words.hi)); }
static inline uint2 as_halves4(float4 four) { return (uint2)(as_halves2(four.lo), as_halves2(four.hi)); }
static inline uint4 as_halves8(float8 eight) { return (uint4)(as_halves4(eight.lo), as_halves4(eight.hi)); }
#define LOAD_HALF2(p) as_floats2(*(__global const uint *)(p))
#define LOAD_HALF4(p) as_floats4(LOAD_8_BYTES(p))
#define LOAD_HALF8(p) as_floats8(LOAD_16_BYTES(p))
#define STORE_HALF2(p, x) (*(__global uint *)(p) = as_halves2(x))
#define STORE_HALF4(p, x) (*(__global uint2 *)(p) = as_halves4(x))
#define STORE_HALF8(p, x) (*(__global uint4 *)(p) = as_halves8(x))
#else
#define LOAD_HALF2(p) vloada_half2(0, p)
#define LOAD_HALF4(p) vloada_half4(0, p)
#define LOAD_HALF8(p) vloada_half8(0, p)
#define STORE_HALF2(p, x) vstorea_half2(x, 0, p)
#define STORE_HALF4(p, x) vstorea_half4(x, 0, p)
#define STORE_HALF8(p, x) vstorea_half8(x, 0, p)
#endif

// The matrix core for int8 on CPUs (see products/int8.h). A vector's lanes are output channels, and one step multiplies
// four adjacent activations of a place by four weights in each lane. The weights are packed ahead, as
//     packed[g][block of TN * VW channels][run of k][four k][TN * VW] words, then a run of zeros, then `has_vnni`.
// A work-item, alone in its group, takes one block of channels in one of BANDS even shares of the places.
//   VW  sums in a vector      TM  places in the register block      TN  its vectors at a place
#include "layout.h"
#include "products/int8.h"

#define BLOCK (TN * VW)
#define BLOCKS CEIL_DIV(CHANNELS, BLOCK)
#define BAND_START(band) ((int)((long)(band) * CEIL_DIV(PLACES, TM) / BANDS) * TM)
#define RUN_STEPS CEIL_DIV(B_K_RUN, 4)
#define STEPS (K / B_K_RUN * RUN_STEPS)
#define ZEROS_AT (MATRICES * BLOCKS * STEPS * BLOCK)
#define HAS_VNNI_AT (ZEROS_AT + RUN_STEPS)
#define FOR_BLOCK(i, v) UNROLL for (int i = 0; i < TM; i++) UNROLL for (int v = 0; v < TN; v++)

typedef PASTE(uint, VW) uintv;
#define AS(type, x) PASTE(as_##type, VW)(x)
typedef uint loose_uint __attribute__((aligned(1)));

// ADD_PRODUCTS adds to each lane of `sum` the products of the four bytes of `x` with that lane's of `w`. VNNI has one
// instruction for that. A driver may be older than its CPU, so the CPU itself is asked.
#if defined(__x86_64__) && (VW == 16 ? NATIVE_VW == 16 : defined(__AVX2__))
INLINE bool has_vnni(void) {
    uint a, b, c, d;
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"(VW == 16 ? 0 : 1));
    return VW == 16 ? c >> 11 & 1 : a >> 4 & 1;
}

#if VW == 16
#define VNNI(sum, x, w) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w))
#else  // This encoding has only the first 16 registers. The assembler silently drops an instruction with another.
#define VNNI(sum, x, w) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w))
#endif
#define ADD_PRODUCTS(vnni, sum, x, w)                                                                    \
    if (vnni) {                                                                                          \
        VNNI(sum, (uintv)(x), w);                                                                        \
    } else { /* the even bytes and the odd ones, as pairs of 16 bits */                                  \
        intv even, odd;                                                                                  \
        __asm__("vpsllw $8, %1, %0; vpsraw $8, %0, %0" : "=v"(even) : "v"(w));                           \
        __asm__("vpsraw $8, %1, %0" : "=v"(odd) : "v"(w));                                               \
        __asm__("vpmaddwd %2, %1, %0" : "=v"(even) : "v"(even), "v"((uintv)(x) & 0x00FF00FFu));          \
        __asm__("vpmaddwd %2, %1, %0" : "=v"(odd) : "v"(odd), "v"((uintv)(x) >> 8 & 0x00FF00FFu));       \
        sum += AS(uint, even + odd);                                                                     \
    }
#else
#define has_vnni() false
#define ADD_PRODUCTS(vnni, sum, x, w)           \
    UNROLL for (int at = 0; at < 32; at += 8)   \
        sum += AS(uint, (w << (24 - at) >> 24) * (int)(x >> at & 0xFF));
#endif

// A work-item packs one block of channels. Channels and k past the end are zeros.
__kernel void pack_weights(__global const uchar *restrict weights, __global uint *restrict packed) {
    const int block = get_global_id(0), g = block / BLOCKS;
    for (int lane = 0; lane < BLOCK; lane++) {
        const int channel = block % BLOCKS * BLOCK + lane;
        for (int step = 0; step < STEPS; step++) {
            uint word = 0;
            for (int i = 0; i < 4; i++) {
                const int within = step % RUN_STEPS * 4 + i, k = step / RUN_STEPS * B_K_RUN + within;
                if (channel < CHANNELS && within < B_K_RUN && WEIGHT_INSIDE(g, channel, k))
                    word |= (uint)weights[WEIGHT_AT(g, channel, k)] << 8 * i;
            }
            packed[(block * STEPS + step) * BLOCK + lane] = word;
        }
    }
    if (block > 0) return;
    for (int i = 0; i < RUN_STEPS; i++) packed[ZEROS_AT + i] = 0;
    packed[HAS_VNNI_AT] = has_vnni();
}

// The last bytes of a run whose length is no multiple of four.
INLINE uint last_bytes(__global const uchar *run) {
    uint word = 0;
    UNROLL for (int i = 0; i < B_K_RUN % 4; i++) word |= (uint)run[B_K_RUN / 4 * 4 + i] << 8 * i;
    return word;
}

#define STEP(vnni, word)                                                    \
    {                                                                       \
        intv w[TN];                                                         \
        UNROLL for (int v = 0; v < TN; v++) w[v] = *weights++;              \
        UNROLL for (int i = 0; i < TM; i++) {                               \
            const uint x = word;                                            \
            UNROLL for (int v = 0; v < TN; v++) {                           \
                ADD_PRODUCTS(vnni, sum[i][v], x, w[v])                      \
            }                                                               \
        }                                                                   \
    }

// Adds up the block from `first` on. Places past the end repeat the last one.
#define MULTIPLY(vnni)                                                                                       \
    _Pragma("unroll 1") for (int k = 0; k < K; k += B_K_RUN) {                                               \
        __global const uchar *run[TM];                                                                       \
        UNROLL for (int i = 0; i < TM; i++) {                                                                \
            const int place = MIN(first + i, PLACES - 1);                                                    \
            run[i] = ACTIVATION_INSIDE(place, k) ? activations + ACTIVATION_AT(g, place, k) : zeros;         \
        }                                                                                                    \
        _Pragma("unroll 2") for (int step = 0; step < B_K_RUN / 4; step++)                                   \
            STEP(vnni, ((__global const loose_uint *)run[i])[step])                                          \
        if (B_K_RUN % 4) STEP(vnni, last_bytes(run[i]))                                                      \
    }

typedef int loose_intv __attribute__((ext_vector_type(VW), aligned(4)));
typedef result resultv __attribute__((ext_vector_type(VW), aligned(1)));
#define CONVERT __builtin_convertvector  // OpenCL's own conversions are calls in PoCL
#define CLAMP(x, low, high) (x = x > (low) ? x : (low), x = x < (high) ? x : (high))  // NaN becomes `low`
#define LEAST_BYTE (OUT_SIGNED ? -128 : 0)

// What follows the sums of VW channels. Clamping a sum to [least, most] before the bias is added saturates the result.
typedef struct {
    intv bias, least, most;
    floatv scale;
} Channels;

INLINE void load_channels(Channels *to, __global const int *bias, __global const float *scales, float alpha, int at) {
    to->bias = HAS_BIAS ? *(__global const loose_intv *)(bias + at) : (intv)0;
    to->least = INT_MIN - (to->bias < 0 ? to->bias : 0);
    to->most = INT_MAX - (to->bias > 0 ? to->bias : 0);
    to->scale = PER_CHANNEL ? *(__global const loose_floatv *)(scales + at) : (floatv)alpha;
}

// As `finish`, to the bit, for VW channels at one place. The first one's result is c[at].
INLINE void finish_vector(MATRIX_OPERANDS, int at, const Channels *channels, const uintv *sum) {
    intv whole = AS(int, *sum);
    if (HAS_BIAS) {
        CLAMP(whole, channels->least, channels->most);
        whole += channels->bias;
    }
#if STAYS_WHOLE
    if (RELU || RELU_FIRST) whole = whole < 0 ? 0 : whole;
    if (OUT_BYTES == 1) CLAMP(whole, LEAST_BYTE, LEAST_BYTE + 255);
    const resultv results = CONVERT(whole, resultv);
#else
    floatv value = CONVERT(whole, floatv) * channels->scale;
    if (RELU_FIRST) value = RECTIFY(value);
    if (READS_C) value = value + beta * CONVERT(*(__global const resultv *)(c + at), floatv);
    if (RELU) value = RECTIFY(value);
#if OUT_FLOAT
    const resultv results = value;
#elif OUT_BYTES == 1  // adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits
    if (OUT_SIGNED) value = value == value ? value : 0.0f;
    CLAMP(value, (float)LEAST_BYTE, LEAST_BYTE + 255.0f);
    const resultv results = CONVERT(AS(int, value + 0x1.8p23f), resultv);
#else
    resultv results;
    const Lanes values = {value};
    UNROLL for (int lane = 0; lane < VW; lane++) results[lane] = ROUNDED(values.lane[lane]);
#endif
#endif
    if (!A_IS_WEIGHTS || C_N_RUN == 1) {
#if EPILOGUE
        OUTPUTV_ANY(c, at, value);
#else
        *(__global resultv *)(c + at) = results;
#endif
    } else {
        UNROLL for (int lane = 0; lane < VW; lane++) OUTPUT(c, at + lane * C_N_RUN, results[lane]);
    }
}

__attribute__((noinline)) static void finish_lanes(MATRIX_OPERANDS, int g, int place, int channel, const uint *sums) {
    for (int lane = 0; channel + lane < CHANNELS; lane++) finish(MATRIX_NAMES, g, place, channel + lane, sums[lane]);
}

HOT void band(__global const uchar *activations, __global const uint *packed, MATRIX_OPERANDS, int id) {
    // Neighbouring work-items tend to run on one core, so they share the larger operand.
    const int block = CHANNELS > PLACES ? id / BANDS % BLOCKS : id % BLOCKS, g = id / (BLOCKS * BANDS);
    const int own = CHANNELS > PLACES ? id % BANDS : id / BLOCKS % BANDS;
    __global const uchar *zeros = (__global const uchar *)(packed + ZEROS_AT);
    for (int first = BAND_START(own); first < BAND_START(own + 1); first += TM) {
        __global const intv *weights = (__global const intv *)packed + (g * BLOCKS + block) * (STEPS * TN);
        uintv sum[TM][TN];
        FOR_BLOCK(i, v) sum[i][v] = 0;
        if (packed[HAS_VNNI_AT]) {
            MULTIPLY(true)
        } else {
            MULTIPLY(false)
        }

        UNROLL for (int v = 0; v < TN; v++) {
            const int channel = block * BLOCK + v * VW;
            const bool is_whole = CHANNELS % BLOCK == 0 || channel + VW <= CHANNELS;
            Channels channels;
            if (is_whole) load_channels(&channels, bias, scales, alpha, g * CHANNELS + channel);
            UNROLL for (int i = 0; i < TM; i++) {
                const uintv sums = sum[i][v];
                if (PLACES % TM && first + i >= PLACES) continue;
                if (is_whole) {
                    finish_vector(MATRIX_NAMES, OUTPUT_AT(g, first + i, channel), &channels, &sums);
                } else if (CHANNELS % VW) {
                    finish_lanes(MATRIX_NAMES, g, first + i, channel, (const uint *)&sums);
                }
            }
        }
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void matrix(__global const uchar *restrict activations, __global const uint *restrict packed, MATRIX_ARGUMENTS) {
    band(activations, packed, MATRIX_NAMES, get_global_id(0));
}

// For CPUs, with x rounded to signed bytes. A work-item, alone in its group, takes BLOCKS blocks of TM rows and a band of
// strips of NV vectors. It first rounds its rows into local memory, with a scale for each group of k:
//     rounded[block][group][TM]
// A word of levels has four slots, so that one instruction multiplies four k in each of a vector's columns.
#define Q_SLOTS 4
#include "packed.h"

#define CONSTANT_ZERO (!Q_HAS_MINIMA && !(IS_NBITS && Q_STEPS))
#define FOR_BLOCK UNROLL for (int i = 0; i < TM; i++) UNROLL for (int v = 0; v < NV; v++)
#define CONVERT __builtin_convertvector  // OpenCL's own conversions are calls in PoCL

// One group of one row of x.
typedef struct {
    int bytes[Q_GROUP / 4];
    float scale;
    int start;  // for the sum of products, if CONSTANT_ZERO. Otherwise the bits of the group's total, as a float
} Rounded;

// ADD_PRODUCTS adds to each lane of `sum` the products of its four levels with the four bytes of `x`. VNNI has one
// instruction for that. A driver may be older than its CPU, so the CPU itself is asked, once and ahead.
#if defined(__x86_64__) && (VW == 16 ? NATIVE_VW == 16 : defined(__AVX2__))
__kernel void ask_for_vnni(__global uint *has_vnni) {
    uint a, b, c, d;
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"(VW == 16 ? 0 : 1));
    *has_vnni = VW == 16 ? c >> 11 & 1 : a >> 4 & 1;
}

#if VW == 16
#define VNNI(sum, levels, x) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(levels), "v"(x))
#else  // this encoding has only the first 16 registers
#define VNNI(sum, levels, x) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(levels), "x"(x))
#endif
// Without it, products are first added in pairs, into 16 bits. Those are too few for whole bytes of levels.
#define ADD_BY_PAIRS(sum, levels, x, weight)                                                    \
    {                                                                                           \
        intv pairs;                                                                             \
        __asm__("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(levels), "v"(x));                   \
        __asm__("vpmaddwd %2, %1, %0" : "=v"(pairs) : "v"(pairs), "v"((intv)(0x10001 * weight))); \
        sum += pairs;                                                                           \
    }
#define ADD_PRODUCTS(vnni, sum, levels, x)                     \
    if (vnni) {                                                \
        VNNI(sum, levels, (intv)(x));                          \
    } else if (Q_BITS < 8) {                                   \
        ADD_BY_PAIRS(sum, levels, (intv)(x), 1)                \
    } else {                                                   \
        ADD_BY_PAIRS(sum, levels & 0x0F0F0F0F, (intv)(x), 1)   \
        ADD_BY_PAIRS(sum, levels >> 4 & 0x0F0F0F0F, (intv)(x), 16) \
    }
#else
__kernel void ask_for_vnni(__global uint *has_vnni) { *has_vnni = 0; }
#define ADD_PRODUCTS(vnni, sum, levels, x) \
    UNROLL for (int at = 0; at < 32; at += 8) sum += CONVERT(levels >> at & 0xFF, intv) * ((x) << (24 - at) >> 24);
#endif

typedef char charv __attribute__((ext_vector_type(VW), aligned(4)));
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define BITS(floats) __builtin_astype(floats, intv)

// Sizes are compared by their bits, so that an infinity or a NaN reaches the scale, and from there the row of y.
INLINE void round_group(__local Rounded *to, __global const real *x) {
    floatv values[Q_GROUP / VW];
    intv sizes = as_int(0x1p-119f), totals = 0;  // 127 over anything smaller overflows
    UNROLL for (int i = 0; i < Q_GROUP / VW; i++) {
        values[i] = LOADV_ANY(x, i * VW);
        sizes = LARGER(sizes, BITS(values[i]) & INT_MAX);
    }
    uint most = 0;
    UNROLL for (int lane = 0; lane < VW; lane++) most = LARGER(most, (uint)sizes[lane]);
    const float largest = as_float(most);
    UNROLL for (int i = 0; i < Q_GROUP / VW; i++) {
        const intv whole = BITS(values[i] * (127.0f / largest) + 0x1.8p23f) - as_int(0x1.8p23f);
        ((__local charv *)to->bytes)[i] = CONVERT(whole, charv);
        totals += whole;
    }
    int total = 0;
    UNROLL for (int lane = 0; lane < VW; lane++) total += totals[lane];
    to->scale = largest * (1.0f / 127);
    to->start = CONSTANT_ZERO ? -total * (1 << (Q_BITS - 1)) : as_int(total * to->scale);
}

#define WORD(index) (((__global const q_words *)(levels + (k / Q_GROUP * Q_WORDS + (index)) * STRIP))[v])

INLINE void one_block(Q_PACKED(, const), Q_TARGET, __local const Rounded *x, int m0, int n0, bool vnni) {
    Q_GO_TO(n0)
    floatv sum[TM][NV];
    FOR_BLOCK sum[i][v] = 0.0f;
    UNROLL_BY(1) for (size_t k = 0; k < K; k += Q_GROUP, x += TM) {
        if (BLOCKS == 1) q_prefetch(Q_PACKED_NAMES, k);  // otherwise most blocks find the strip in the cache
        intv products[TM][NV];
        FOR_BLOCK products[i][v] = CONSTANT_ZERO ? x[i].start : 0;
        UNROLL for (int quad = 0; quad < Q_GROUP / 4; quad++) {
            q_words four[NV];
            UNROLL for (int v = 0; v < NV; v++) four[v] = Q_UNPACK(WORD, quad);
            FOR_BLOCK {
                ADD_PRODUCTS(vnni, products[i][v], four[v], x[i].bytes[quad])
            }
        }
        UNROLL for (int v = 0; v < NV; v++) {
            floatv scale, offset;
            q_scales(&scale, &offset, levels, factors + v * VW, steps + v * VW, k);
            UNROLL for (int i = 0; i < TM; i++) {
                sum[i][v] += CONVERT(products[i][v], floatv) * x[i].scale * scale;
                if (!CONSTANT_ZERO) sum[i][v] += as_float(x[i].start) * offset;
            }
        }
    }
    FOR_BLOCK if (m0 + i < M) q_finish(Q_TARGET_NAMES, m0 + i, n0 + v * VW, &sum[i][v]);
}

HOT void one_band(__global const real *x, Q_PACKED(, const), Q_TARGET, __local Rounded *rounded, int id, bool vnni) {
    const int m0 = id / ALL_BANDS * (BLOCKS * TM), blocks = min(BLOCKS, CEIL_DIV(M - m0, TM));
    for (int row = 0; row < blocks * TM; row++) {
        __local Rounded *to = rounded + row / TM * (Q_GROUPS * TM) + row % TM;
        for (int group = 0; group < Q_GROUPS; group++) round_group(to + group * TM, x + MIN(m0 + row, M - 1) * K + group * Q_GROUP);
    }
    FOR_STRIPS(strip, id % ALL_BANDS) {
        for (int block = 0; block < blocks; block++) {
            __local const Rounded *rows = rounded + block * (Q_GROUPS * TM);
            if (vnni) one_block(Q_PACKED_NAMES, Q_TARGET_NAMES, rows, m0 + block * TM, strip * STRIP, true);
            else one_block(Q_PACKED_NAMES, Q_TARGET_NAMES, rows, m0 + block * TM, strip * STRIP, false);
        }
    }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void int8_strips(__global const real *restrict x, Q_PACKED(restrict, const), Q_RESULTS(restrict),
                 __global const uint *restrict has_vnni) {
    __local Rounded rounded[BLOCKS * Q_GROUPS * TM];
    Q_FACTOR_ALONE
    one_band(x, Q_PACKED_NAMES, Q_TARGET_NAMES, rounded, get_global_id(0), *has_vnni);
}

// For one row of x on NVIDIA's GPUs. A group takes one strip of 32 columns, and each of its WARPS warps takes every
// WARPS-th run of 128 k. A work-item takes four columns, in one of the run's four parts.
// Local memory passes a warp's activations among its work-items, and at the end its sums.
//
// A weight costs one mask and one multiply-add. Its level is not converted, since the masked bits already are a
// subnormal float, level * 2^-149, which these GPUs multiply at full speed. x is scaled up to make up for that.
#include "hopper.h"
#include "packed.h"

#define RUN 128
#define LANE ((uint)get_local_id(0) % 32)
#define PART (LANE / 8)
#define QUAD (LANE % 8)
#define OWN_GROUPS (32 / Q_GROUP)
#define FOR_OWN_GROUPS UNROLL for (int group = 0; group < OWN_GROUPS; group++)
#define OVERLOADED INLINE __attribute__((overloadable))

#if CK_FLOAT16
typedef uint2 four_reals;
#else
typedef uint4 four_reals;
#endif
#if Q_FLOAT_FACTORS
typedef uint4 four_factors;
#else
typedef uint2 four_factors;
#endif

// A work-item's share of a run, as it was loaded.
typedef struct {
    four_reals x;
    uint4 words[Q_BITS];
    four_factors factors[OWN_GROUPS][Q_FACTORS];
    uint steps[OWN_GROUPS][2];
} Fetched;

OVERLOADED float4 widened(uint4 floats) { return as_float4(floats); }
OVERLOADED float4 widened(uint2 halves) {
    return (float4)(q_half(halves.x, 0), q_half(halves.x, 1), q_half(halves.y, 0), q_half(halves.y, 1));
}
OVERLOADED float4 widened(uint bytes) { return convert_float4(as_uchar4(bytes)); }

// The compiler would put off a load of constant memory until its first use, and so have few under way.
OVERLOADED void load(uint *to, __global const void *p) { asm volatile("ld.global.u32 %0, [%1];" : "=r"(*to) : "l"(p)); }
OVERLOADED void load(uint2 *to, __global const void *p) {
    uint x, y;
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(p));
    *to = (uint2)(x, y);
}
OVERLOADED void load(uint4 *to, __global const void *p) {
    uint x, y, z, w;
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(p));
    *to = (uint4)(x, y, z, w);
}

// Past the end of K, a work-item takes the last weights again, and zeros for x.
INLINE void fetch(Fetched *to, __global const real *x, Q_PACKED(, const), uint run) {
    const uint own = run + 32 * PART, k = K % RUN ? min(own, K - 32u) : own;
    to->x = 0;
    if (k == own) load(&to->x, x + k + 4 * QUAD);
    UNROLL for (int index = 0; index < Q_BITS; index++) load(to->words + index, Q_WORDS_FOR(k, 0) + index * STRIP);
    FOR_OWN_GROUPS {
        UNROLL for (int which = 0; which < Q_FACTORS; which++)
            load(to->factors[group] + which, Q_FACTORS_FOR(k + group * Q_GROUP, 0) + which * STRIP);
        UNROLL for (int which = 0; which < Q_STEPS; which++)
            load(to->steps[group] + which, Q_STEPS_FOR(k, 0) + (group * Q_STEPS + which) * STRIP);
    }
}

// Returns a biased exponent, from that of 1 up, which brings all of a warp's activations below 4.
INLINE uint exponent_of(float4 x) {
    if (CK_FLOAT16) return 127 + 14;
    uint most = as_uint(fmax(fmax(fabs(x.x), fabs(x.y)), fmax(fabs(x.z), fabs(x.w))));
    asm volatile("redux.sync.max.u32 %0, %0, -1;" : "+r"(most));
    return clamp(most >> 23, 127u, 253u);
}

#define WORD(index) own->words[index]
#define FACTOR(which) widened(own->factors[group][which])
#define STEP(which) widened(own->steps[group][which])

// Adds a run's products to `sum`. A part takes 9 vectors of `passed`, one of them padding.
INLINE void multiply(float4 *sum, const Fetched *own, __local float4 *passed) {
    const uint first = 4 * QUAD;
    const float4 x = widened(own->x), units = {Q_UNIT(first), Q_UNIT(first + 1), Q_UNIT(first + 2), Q_UNIT(first + 3)};
    sync_warp();
    const uint exponent = exponent_of(x);
    const float size = as_float(exponent << 23), up = as_float((254 + 125 - exponent) << 23);  // 2^125 / size
    passed[9 * PART + QUAD] = x * (up * units);
    sync_warp();

    // The offsets multiply the sum of a group's activations.
    float totals[2] = {(x.x + x.y) + (x.z + x.w)};
    UNROLL for (int mask = 1; mask < Q_GROUP / 4; mask *= 2) totals[0] += from_other_lane(totals[0], mask);
    if (OWN_GROUPS == 2) {
        totals[1] = as_float(from_lane(as_uint(totals[0]), LANE | 4));
        totals[0] = as_float(from_lane(as_uint(totals[0]), LANE & ~4));
    }

    FOR_OWN_GROUPS {
        float4 products = 0.0f;
        UNROLL for (int i = group * Q_GROUP; i < (group + 1) * Q_GROUP; i++) {
            float4 level;
            Q_LEVEL(level, WORD, i, as_float4)
            products += q_lane(passed[9 * PART + i / 4], i % 4) * level;
        }
        products = CK_FLOAT16 ? products * (size * 0x1p24f) : products * size * 0x1p24f;  // 2^(149 - 125)
        const float4 scale = Q_SCALE(FACTOR, STEP);
        if (Q_HAS_MINIMA) *sum += Q_OFFSET(scale, FACTOR, STEP) * totals[group];
        else products -= Q_ZERO(STEP) * totals[group];
        *sum += scale * products;
    }
}

__kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1)))
void streamed(__global const real *restrict x, Q_PACKED(restrict, const), __global real *restrict y) {
    __local float4 passed[WARPS][4 * 9];
    const uint warp = from_first_lane(get_local_id(0) / 32), n0 = get_group_id(0) * STRIP;
    Q_GO_TO(n0 + 4 * QUAD)
    // Where the compiler sees that there is only one turn, it masks all the levels first, and spills them.
    uint stride = WARPS * RUN;
    asm("" : "+r"(stride));

    float4 sum = 0.0f;
    UNROLL_BY(1) for (uint run = warp * RUN; run < K; run += stride) {
        Fetched own;
        fetch(&own, x, Q_PACKED_NAMES, run);
        multiply(&sum, &own, passed[warp]);
    }

    // Each lane of a warp is left with one column, and the first warp adds up all the warps'.
    sync_warp();
    passed[warp][LANE] = sum;
    sync_warp();
    __local float *column = (__local float *)passed[warp] + LANE;
    *column = (column[0] + column[32]) + (column[64] + column[96]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp > 0 || n0 + LANE >= N) return;
    float parts[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    UNROLL for (int other = 0; other < WARPS; other++) parts[other % 4] += ((__local float *)passed[other])[LANE];
    STORE(y, n0 + LANE, (parts[0] + parts[1]) + (parts[2] + parts[3]));
}

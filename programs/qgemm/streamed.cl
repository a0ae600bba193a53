// For one row of x on NVIDIA's GPUs. A group takes one strip of 32 columns, and each of its WARPS warps takes every
// WARPS-th run of 128 k. A work-item takes a QUAD of four columns, in one PART of the run's four.
// If it FETCHES_AHEAD, it holds two runs: the one that it multiplies, and the next, which is on its way.
//
// One of two headers deals out the quads and the parts, and multiplies the levels by x. This file applies the scales.
#define Q_SLOTS (ON_MATRIX_UNITS ? 2 : 1)
#include "halves.h"

#define RUN 128
#define LANE ((uint)get_local_id(0) % 32)
#define OWN_GROUPS (32 / Q_GROUP)
#define FOR_OWN_GROUPS UNROLL for (int group = 0; group < OWN_GROUPS; group++)
#define OVERLOADED INLINE __attribute__((overloadable))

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

// Converts one of four bytes by putting it into the mantissa of 2^23, which is quicker than a conversion.
INLINE float byte_as_float(uint bytes, int which) {
    asm("prmt.b32 %0, %0, 0x4B000000, %1;" : "+r"(bytes) : "r"(0x7440 + which));
    return as_float(bytes) - 0x1p23f;
}

OVERLOADED float4 widened(uint4 floats) { return as_float4(floats); }
OVERLOADED float4 widened(uint2 halves) {
    return (float4)(q_half(halves.x, 0), q_half(halves.x, 1), q_half(halves.y, 0), q_half(halves.y, 1));
}
OVERLOADED float4 widened(uint bytes) {
    return (float4)(byte_as_float(bytes, 0), byte_as_float(bytes, 1), byte_as_float(bytes, 2), byte_as_float(bytes, 3));
}

// What a work-item has added up for one group, before the scales.
typedef struct {
    float4 products;  // of each column's levels and x
    float total;      // of x, for the offsets
} Sums;

#if ON_MATRIX_UNITS
#include "streamed_mma.h"
#else
#include "streamed_fma.h"
#endif

#if Q_FLOAT_FACTORS
typedef uint4 four_factors;
#else
typedef uint2 four_factors;
#endif

// A work-item's share of a run, as it was loaded.
typedef struct {
    Activations x;
    uint4 words[Q_BITS];
    four_factors factors[OWN_GROUPS][Q_FACTORS];
    uint steps[OWN_GROUPS][2];
} Fetched;

// Past the end of K, a work-item takes the last weights again, and zeros for x.
INLINE void fetch(Fetched *to, __global const real *x, Q_PACKED(, const), uint run) {
    const uint own = run + 32 * PART, k = K % RUN ? min(own, K - 32u) : own;
    to->x = 0;
    if (k == own) fetch_activations(&to->x, x + k);
    UNROLL for (int index = 0; index < Q_BITS; index++) load(to->words + index, OWN_WORDS(run, k, index));
    FOR_OWN_GROUPS {
        UNROLL for (int which = 0; which < Q_FACTORS; which++)
            load(to->factors[group] + which, Q_FACTORS_FOR(k + group * Q_GROUP, 0) + which * STRIP);
        UNROLL for (int which = 0; which < Q_STEPS; which++)
            load(to->steps[group] + which, Q_STEPS_FOR(k, 0) + (group * Q_STEPS + which) * STRIP);
    }
}

// Returns the start of a warp's next run, but only once this one has arrived. The hardware counts the loads of both
// together, so if the next ones started sooner, this run's products would wait for them too.
INLINE uint next_run(uint run, const Fetched *own) {
    const uint zero = own->words[Q_BITS - 1].w & (uint)get_group_id(0) >> 30;  // there are fewer than 2^30 groups
    return (run + WARPS * RUN) | zero;
}

#define FACTOR(which) widened(own->factors[group][which])
#define STEP(which) widened(own->steps[group][which])

// Adds a run's products to `sum`.
INLINE void multiply(float4 *sum, const Fetched *own, __local float4 *passed) {
    Sums sums[OWN_GROUPS];
    multiply_levels(sums, own->words, own->x, passed);
    FOR_OWN_GROUPS {
        const float4 scale = Q_SCALE(FACTOR, STEP);
        if (Q_HAS_MINIMA) *sum += Q_OFFSET(scale, FACTOR, STEP) * sums[group].total;
        else if (!SUBTRACTS_ZERO) sums[group].products -= Q_ZERO(STEP) * sums[group].total;
        *sum += scale * sums[group].products;
    }
}

// Leaves a warp's share of the squares of a norm.
INLINE void sum_squares(__local float *to, __global const float *row) {
    float sum = squares_of(row, get_local_id(0), 32 * WARPS);
    UNROLL for (int mask = 1; mask < 32; mask *= 2) sum += from_other_lane(sum, mask);
    if (LANE == 0) *to = sum;
}

__kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1)))
void streamed(__global const real *restrict x, Q_PACKED(restrict, const), Q_RESULTS(restrict)) {
    __local float4 passed[WARPS][4 * 9];  // among a warp's work-items; a part has 8 vectors, and one of padding
    const uint warp = from_first_lane(get_local_id(0) / 32), n0 = get_group_id(0) * STRIP;
    Q_GO_TO(n0 + 4 * QUAD)

    float4 sum = 0.0f;
    uint run = warp * RUN;
#if FINDS_FACTOR && FINISHES_IN_PLACE
    __local float squares[WARPS];
#define SUM_SQUARES sum_squares(squares + warp, stream);
#else
#define SUM_SQUARES
#endif
#if FETCHES_AHEAD
    Fetched even, odd;
    fetch(&even, x, Q_PACKED_NAMES, run);
    SUM_SQUARES  // while the first weights are on their way
    UNROLL_BY(1) do {
        run = next_run(run, &even);
        if (run < K) fetch(&odd, x, Q_PACKED_NAMES, run);
        multiply(&sum, &even, passed[warp]);
        if (run >= K) break;
        run = next_run(run, &odd);
        if (run < K) fetch(&even, x, Q_PACKED_NAMES, run);
        multiply(&sum, &odd, passed[warp]);
    } while (run < K);
#else
    SUM_SQUARES
    // Where the compiler sees that there is only one turn, it masks all the levels first, and spills them.
    uint stride = WARPS * RUN;
    asm("" : "+r"(stride));
    UNROLL_BY(1) for (; run < K; run += stride) {
        Fetched own;
        fetch(&own, x, Q_PACKED_NAMES, run);
        multiply(&sum, &own, passed[warp]);
    }
#endif

    // Each lane of a warp is left with one column, and the first warp adds up all the warps'.
    sync_warp();
    passed[warp][9 * PART + QUAD] = sum;
    sync_warp();
    __local float *column = (__local float *)passed[warp] + LANE;
    *column = (column[0] + column[36]) + (column[72] + column[108]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp > 0) return;
    float parts[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    UNROLL for (int other = 0; other < WARPS; other++) parts[other % 4] += ((__local float *)passed[other])[LANE];
    const float whole = (parts[0] + parts[1]) + (parts[2] + parts[3]);
#if FINDS_FACTOR && FINISHES_IN_PLACE
    float all_squares = 0.0f;
    UNROLL for (int other = 0; other < WARPS; other++) all_squares += squares[other];
    const float only_factor = NORM_FACTOR(all_squares);
#else
    Q_FACTOR_ALONE
#endif
#if FINISHES_IN_PLACE
    const float next = from_other_lane(whole, 1);
    if (LANE % 2 == 0) q_finish_pair(Q_TARGET_NAMES, 0, n0 + LANE, (float2)(whole, next));
#else
    if (n0 + LANE < N) OUTPUT(y, n0 + LANE, whole);
#endif
}

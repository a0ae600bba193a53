// streamed.cl's products in plain float32. Eight neighbouring lanes share a part, and pass its x through local memory.
//
// A weight costs one mask and one multiply-add. Its level is not converted, since the masked bits already are a
// subnormal float, level * 2^-149, which these GPUs multiply at full speed. x is scaled up to make up for that.
#pragma once

#define PART (LANE / 8)
#define QUAD (LANE % 8)
#define SUBTRACTS_ZERO false
#define OWN_WORDS(run, k, index) (Q_WORDS_FOR(k, 0) + (index) * STRIP)

// Four elements of the part.
#if CK_FLOAT16
typedef uint2 Activations;
#else
typedef uint4 Activations;
#endif

INLINE void fetch_activations(Activations *to, __global const real *part) { load(to, part + 4 * QUAD); }

// Returns a biased exponent, from that of 1 up, which brings all of a warp's activations below 4.
INLINE uint exponent_of(float4 x) {
    if (CK_FLOAT16) return 127 + 14;
    uint most = as_uint(fmax(fmax(fabs(x.x), fabs(x.y)), fmax(fabs(x.z), fabs(x.w))));
    asm volatile("redux.sync.max.u32 %0, %0, -1;" : "+r"(most));
    return clamp(most >> 23, 127u, 253u);
}

#define WORD(index) words[index]

INLINE void multiply_levels(Sums *sums, const uint4 *words, Activations own_x, __local float4 *passed) {
    const uint first = 4 * QUAD;
    const float4 x = widened(own_x), units = {Q_UNIT(first), Q_UNIT(first + 1), Q_UNIT(first + 2), Q_UNIT(first + 3)};
    sync_warp();
    const uint exponent = exponent_of(x);
    const float size = as_float(exponent << 23), up = as_float((254 + 125 - exponent) << 23);  // 2^125 / size
    passed[9 * PART + QUAD] = x * (up * units);
    sync_warp();

    float total = (x.x + x.y) + (x.z + x.w);
    UNROLL for (int mask = 1; mask < Q_GROUP / 4; mask *= 2) total += from_other_lane(total, mask);
    FOR_OWN_GROUPS {
        sums[group].total = OWN_GROUPS == 1 ? total : as_float(from_lane(as_uint(total), (LANE & ~4) + 4 * group));
        float4 products = 0.0f;
        UNROLL for (int i = group * Q_GROUP; i < (group + 1) * Q_GROUP; i++) {
            float4 level;
            Q_LEVEL(level, WORD, i, as_float4)
            products += q_lane(passed[9 * PART + i / 4], i % 4) * level;
        }
        sums[group].products = CK_FLOAT16 ? products * (size * 0x1p24f) : products * size * 0x1p24f;  // 2^(149 - 125)
    }
}

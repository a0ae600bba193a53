// float32 on NVIDIA's matrix units, with float32's range. Each operand is split as high + low. A product is high * high
// in TF32, plus the two mixed terms in one instruction for bfloat16, whose operands are called the `rest`.
// The units truncate as they add, so they sum one step of keys at most; float additions do the remainder.
#pragma once
#include "element.h"

typedef struct {
    uint4 high, rest;
} Split;

// Returns the high part, and a pair of bfloat16: low and whole, in opposite orders for the two operands.
INLINE uint2 split_one(uint bits, bool is_left) {
    const uint high = (bits + 0x1000) & 0xFFFFE000;
    const float whole = as_float(bits), low = whole - as_float(high);
    uint rest;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(rest) : "f"(is_left ? low : whole), "f"(is_left ? whole : low));
    return (uint2)(high, rest);
}

INLINE Split split(uint4 four, bool is_left) {
    const uint8 both = (uint8)(split_one(four.x, is_left), split_one(four.y, is_left), split_one(four.z, is_left),
                               split_one(four.w, is_left));
    const Split parts = {both.even, both.odd};
    return parts;
}

// Makes a left operand of a lane's four shares of eight keys. Its terms are the even keys, and then the odd ones.
INLINE Split split_shares(const float *shares) {
    return split(as_uint4((float4)(shares[0], shares[2], shares[1], shares[3])), true);
}

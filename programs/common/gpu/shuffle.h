// Exchanges values between neighbouring work-items without local memory: in NVIDIA's warps, or in sub-groups.
// Where a device has either, WARP is their size, and from_other_lane gives x of the lane at this one's XOR `mask`.
#pragma once
#include "team.h"

#if PTX || VOLTA_PTX
#define WARP 32
INLINE float from_other_lane(float x, int mask) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(mask));
    return x;
}
#elif SUB_GROUPS && defined(cl_khr_subgroup_shuffle)
#define WARP (int)get_max_sub_group_size()
#define from_other_lane sub_group_shuffle_xor
#endif

// As TEAM_REDUCE, for a team of neighbouring work-items. Only each warp's total passes through local memory.
#ifdef WARP
#define WARP_REDUCE(value, combine, lanes) \
    for (int mask = MIN(lanes, WARP) / 2; mask; mask /= 2) value = combine(value, from_other_lane(value, mask));
#define ROW_REDUCE(value, combine, shared, lane)                                                      \
    WARP_REDUCE(value, combine, LANES)                                                                \
    if (LANES > WARP) {                                                                               \
        const int warps = CEIL_DIV(LANES, WARP), own = (lane) % MIN(warps, WARP);                     \
        if ((lane) % WARP == 0) (shared)[(lane) / WARP] = value;                                      \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                 \
        value = (shared)[own];                                                                        \
        for (int first = WARP; first < warps; first += WARP) value = combine(value, (shared)[first + own]); \
        WARP_REDUCE(value, combine, warps)                                                            \
    }
#else
#define ROW_REDUCE TEAM_REDUCE
#endif

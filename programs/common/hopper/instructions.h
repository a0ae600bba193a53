// Hopper's asynchronous instructions, as inline PTX: barriers in local memory, the copy engine (TMA), and the
// matrix instruction wgmma, which a warpgroup of four warps issues together for a 64 x BN block of sums.
// The driver compiles source for sm_90, which lacks some of them. Those are written as comments that start with
// the target's name; cksweep uncomments them in the driver's PTX and loads that instead.
#pragma once
#include "gpu/shuffle.h"

#define LATE "\n//sm_90a "
#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)

// PTX takes local memory by its 32-bit offset, which is what a __local pointer holds.
#define LOCAL_ADDRESS(p) ((uint)(size_t)(p))

// ---- Warps

INLINE void sync_warp(void) { asm volatile("bar.warp.sync -1;" ::: "memory"); }

// The compiler knows that the result is the same in all lanes, and keeps it in a uniform register.
INLINE uint from_first_lane(uint x) {
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(x));
    return x;
}

INLINE uint from_lane(uint x, int lane) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(lane));
    return x;
}

// A bit for each lane in which `x` is not zero.
INLINE uint lanes_with(uint x) {
    asm volatile("{ .reg .pred set; setp.ne.u32 set, %0, 0; vote.sync.ballot.b32 %0, set, -1; }" : "+r"(x));
    return x;
}

INLINE float warp_total(float x) {
    UNROLL for (int mask = 16; mask; mask /= 2) x += from_other_lane(x, mask);
    return x;
}

INLINE uint two_halves(float first, float second) {
    uint pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

// ---- Barriers of 8 bytes. A phase ends when all arrivals, and all bytes that were announced, have come.

INLINE void init_barrier(uint at, uint arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(arrivals) : "memory");
}

INLINE void arrive(uint at) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at) : "memory"); }

INLINE void arrive_expecting(uint at, uint bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes) : "memory");
}

// Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
INLINE void await_phase(uint at, uint parity) {
    asm volatile("{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra AGAIN; }"
                 ::"r"(at), "r"(parity) : "memory");
}

// Makes ordinary writes to local memory visible to the copy engine and to wgmma.
INLINE void publish_local_writes(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// ---- Copies. Addresses and sizes are multiples of 16 bytes.

INLINE void copy_in(uint to, __global const void *from, uint bytes, uint barrier_at) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(to), "l"(from), "r"(bytes), "r"(barrier_at) : "memory");
}

// Copies the box that starts at byte `inner` of row `outer` of matrix g. What lies outside the matrix reads as zero.
INLINE void copy_box_in(uint to, __global const void *map, int inner, int outer, int g, uint barrier_at) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 ::"r"(to), "l"(map), "r"(inner), "r"(outer), "r"(g), "r"(barrier_at) : "memory");
}

// The other way. What lies outside the matrix is not written.
INLINE void copy_box_out(__global const void *map, int inner, int outer, int g, uint from) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                 "cp.async.bulk.commit_group;"
                 ::"l"(map), "r"(inner), "r"(outer), "r"(g), "r"(from) : "memory");
}

// Waits until all but the `latest` of this work-item's boxes have been read from local memory.
#define AWAIT_BOXES_OUT(latest) asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(latest) : "memory")

// A map is 128 bytes. After it comes the address of the tensor that it was made for, or 0.
#define MAP_BYTES 256
#define MAPPED_ADDRESS(map) ((__global ulong *)(map))[16]

// Runs once, ahead.
__kernel void forget_maps(__global uchar *maps) { MAPPED_ADDRESS(maps + get_global_id(0) * MAP_BYTES) = 0; }

// A work-item does this before it first uses a map, so that the copy engine does not keep an older one.
INLINE void acquire_map(__global const void *map) {
    asm volatile(LATE "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;\n" ::"l"(map) : "memory");
}

#define SET_FIELD(field, type, values, operand)                                                              \
    asm volatile(LATE "tensormap.replace.tile." field ".shared::cta.b1024." type " [%0], " values ";\n" \
                 ::"r"(draft), operand : "memory")

// OpenCL has no call that makes a tensor map, so a whole warp drafts one in local memory and publishes it at `map`.
// It does so only if the tensor has moved since the last run, and either way it acquires the map.
// The tensor is [matrices, outer, inner] bytes, and a box is `lines` lines of 128 bytes, swizzled.
INLINE void update_map(__global void *map, uint draft, __global const void *tensor, uint inner, uint outer,
                       uint matrices, uint lines) {
    const uint lane = get_local_id(0) % 32;
    const ulong mapped = MAPPED_ADDRESS(map);
    acquire_map(map);  // while that load is under way
    if (!lanes_with(mapped != (ulong)tensor)) return;

    asm volatile("st.shared.u32 [%0], 0;" ::"r"(draft + 4 * lane) : "memory");
    sync_warp();
    if (lane == 0) {
        MAPPED_ADDRESS(map) = (ulong)tensor;
        SET_FIELD("global_address", "b64", "%1", "l"(tensor));
        SET_FIELD("rank", "b32", "%1", "n"(2));  // counted from 0
        SET_FIELD("elemtype", "b32", "%1", "n"(0));  // bytes
        SET_FIELD("swizzle_mode", "b32", "%1", "n"(3));  // 128 bytes
        SET_FIELD("global_dim", "b32", "0, %1", "r"(inner));
        SET_FIELD("global_dim", "b32", "1, %1", "r"(outer));
        SET_FIELD("global_dim", "b32", "2, %1", "r"(matrices));
        SET_FIELD("global_stride", "b64", "0, %1", "l"((ulong)inner));
        SET_FIELD("global_stride", "b64", "1, %1", "l"((ulong)inner * outer));
        SET_FIELD("box_dim", "b32", "0, %1", "r"(128));
        SET_FIELD("box_dim", "b32", "1, %1", "r"(lines));
        SET_FIELD("box_dim", "b32", "2, %1", "r"(1));
        SET_FIELD("element_stride", "b32", "0, %1", "r"(1));
        SET_FIELD("element_stride", "b32", "1, %1", "r"(1));
        SET_FIELD("element_stride", "b32", "2, %1", "r"(1));
    }
    sync_warp();
    asm volatile(LATE "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
                      " [%0], [%1], 128;\n" ::"l"(map), "r"(draft) : "memory");
    acquire_map(map);
}

// ---- wgmma. It reads an operand as lines of 128 bytes, in which the 16-byte pieces are swizzled like this.
#define SWIZZLED(line, byte) ((line) * 128 + ((byte) ^ ((line) & 7) * 16))

// Describes an operand at `address` + `offset`, a constant. Along k, a line is one row or column. Otherwise a line
// is one k of 64 rows or columns, and the next 64 begin 64 lines further on.
INLINE ulong descriptor(uint address, uint offset, bool along_k) {
    const uint between_blocks = along_k ? 1 : 64 * 128 / 16, between_eight_lines = 8 * 128 / 16, swizzle = 1u << 30;
    return upsample(swizzle | between_eight_lines, address / 16 + (offset / 16 + (between_blocks << 16)));
}

// A work-item holds BN / 2 sums. In its warp's 16 rows, sum i is in row lane / 4 + i / 2 % 2 * 8 and in
// column i / 4 * 8 + lane % 4 * 2 + i % 2. These macros list them for an asm statement, 16 columns at a time.
#define LATER_16(F, s)
#define LATER_32(F, s) LATER_16(F, s) F(s, 1)
#define LATER_48(F, s) LATER_32(F, s) F(s, 2)
#define LATER_64(F, s) LATER_48(F, s) F(s, 3)
#define LATER_80(F, s) LATER_64(F, s) F(s, 4)
#define LATER_96(F, s) LATER_80(F, s) F(s, 5)
#define LATER_112(F, s) LATER_96(F, s) F(s, 6)
#define LATER_128(F, s) LATER_112(F, s) F(s, 7)
#define LATER_144(F, s) LATER_128(F, s) F(s, 8)
#define LATER_160(F, s) LATER_144(F, s) F(s, 9)
#define LATER_176(F, s) LATER_160(F, s) F(s, 10)
#define LATER_192(F, s) LATER_176(F, s) F(s, 11)
#define LATER_208(F, s) LATER_192(F, s) F(s, 12)
#define LATER_224(F, s) LATER_208(F, s) F(s, 13)
#define LATER_240(F, s) LATER_224(F, s) F(s, 14)
#define LATER_256(F, s) LATER_240(F, s) F(s, 15)

#define SUM_NAME(j, i) "%[s_" #j "_" #i "]"
#define FOUR_NAMES(j, a, b, c, d) SUM_NAME(j, a) "," SUM_NAME(j, b) "," SUM_NAME(j, c) "," SUM_NAME(j, d)
#define EIGHT_NAMES(j) FOUR_NAMES(j, 0, 1, 2, 3) "," FOUR_NAMES(j, 4, 5, 6, 7)
#define MORE_SUM_NAMES(s, j) "," EIGHT_NAMES(j)
#define SUM_NAMES "{" EIGHT_NAMES(0) PASTE(LATER_, BN)(MORE_SUM_NAMES, s) "}"

#define SUM(s, j, i) [s_##j##_##i] SUM_CONSTRAINT(s[8 * j + i])
#define FOUR_SUMS(s, j, a, b, c, d) SUM(s, j, a), SUM(s, j, b), SUM(s, j, c), SUM(s, j, d)
#define EIGHT_SUMS(s, j) FOUR_SUMS(s, j, 0, 1, 2, 3), FOUR_SUMS(s, j, 4, 5, 6, 7)
#define MORE_SUMS(s, j) , EIGHT_SUMS(s, j)
#define SUMS(s) EIGHT_SUMS(s, 0) PASTE(LATER_, BN)(MORE_SUMS, s)

#define WGMMA(depth_and_types) LATE "wgmma.mma_async.sync.aligned.m64n" TEXT(BN) depth_and_types " " SUM_NAMES ", "
#define BEGIN_PRODUCTS() asm volatile(LATE "wgmma.fence.sync.aligned;\n" ::: "memory")
#define COMMIT_PRODUCTS() asm volatile(LATE "wgmma.commit_group.sync.aligned;\n" ::: "memory")
#define AWAIT_EARLIER_PRODUCTS() asm volatile(LATE "wgmma.wait_group.sync.aligned 1;\n" ::: "memory")
#define AWAIT_PRODUCTS(s) asm volatile(LATE "wgmma.wait_group.sync.aligned 0;\n" : SUMS(s) : : "memory")

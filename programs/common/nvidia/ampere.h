// The instructions of NVIDIA's compute capability 8.0 and up, as inline PTX: asynchronous copies to a ring of STAGES
// steps in local memory, and the matrix units. The including core defines SUM_CONSTRAINT, for the type of its sums.
#pragma once
#include "element.h"

// PTX takes local memory by its 32-bit offset, which is what a __local pointer holds.
#define LOCAL_ADDRESS(p) ((uint)(size_t)(p))

// Copies a run of 16 bytes if it is `whole`, and else of 4. Fills its place with zeros if it is not `present`.
INLINE void copy_run(uint to, __global const void *from, bool present, bool whole) {
    if (whole) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0));
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(present ? 4 : 0));
    }
}

// Makes one group of the copies since the last.
#define END_STEP() asm volatile("cp.async.commit_group;");

// Waits until the whole group can read the oldest step in flight, and has left the one before it.
#define AWAIT_STEP()                                                      \
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory"); \
    barrier(CLK_LOCAL_MEM_FENCE);

#define NEXT_STAGE(stage) ((stage) == STAGES - 1 ? 0 : (stage) + 1)

// sum += left * right for a 16 x 8 block, in the register layouts that the PTX manual gives for mma.sync.
#define MMA(shape_and_types, sum, left, right)                                                       \
    asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : SUM_CONSTRAINT((sum)[0]), SUM_CONSTRAINT((sum)[1]),                                        \
          SUM_CONSTRAINT((sum)[2]), SUM_CONSTRAINT((sum)[3])                                         \
        : "r"((left)[0]), "r"((left)[1]), "r"((left)[2]), "r"((left)[3]), "r"((right)[0]), "r"((right)[1]))

// Reads four blocks of 8 rows of 16 bytes. Each lane gives the address of one row.
#define LDMATRIX(form, to, address)                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"((to)[0]), "=r"((to)[1]), "=r"((to)[2]), "=r"((to)[3])            \
                 : "r"(address))

// Runs the steps from `first` to before `end`, each of which would otherwise be a launch.
//
// A step's groups are dealt out to at most one task for each compute unit. Groups of this kernel draw tasks in order
// from one counter, and start one once another counter shows that all tasks of the earlier steps are done. So a
// group waits only for groups that are running, however few of them the device holds at once.
//
// program.py defines THREADS, LOCAL_BYTES, MOST_ARGS, POINTER_COUNT, POINTERS(F), STEPS, VALUES and BLOCKS.

typedef struct {
    uint block;                  // the case in BLOCKS
    uint first_task, end_task;   // counted from the first step of its launch
    uint first_value, pointers;  // its arguments in `values`, and a bit for each that is a pointer's index
} Step;

__constant Step steps[] = {STEPS};
__constant ulong values[] = {VALUES};

enum { DRAWN = 0, DONE = 32, GONE = 64 };  // the counters of tasks and of groups, each in its own cache line
enum { MOST_POLLS = 1 << 26 };             // which take many seconds. After them the launch fails

#define LOCAL_ADDRESS(p) ((ulong)(uint)(size_t)(p))

// Runs a kernel's groups that fall to this task, SLOTS of them side by side. Each slot has its own work-items,
// barrier and local memory. The launch has GX x GY x GZ groups of LX x LY x LZ, and TEXT is the kernel's PTX.
#define BLOCK(GX, GY, GZ, LX, LY, LZ, SLOTS, BYTES, TEXT)                                                              \
    if (id < SLOTS * LX * LY * LZ) {                                                                                  \
        const uint slot = SLOTS > 1 ? id / (LX * LY * LZ) : 0, item = id - slot * (LX * LY * LZ);                     \
        _Pragma("unroll 1") for (uint group = task + slot * tasks; group < GX * GY * GZ; group += SLOTS * tasks)      \
            asm volatile("{\n.reg .u32 own_item_x, own_item_y, own_item_z, own_group_x, own_group_y, own_group_z;\n"  \
                         ".reg .u32 own_barrier;\n.reg .u64 own_local, own_args;\n"                                   \
                         "mov.u32 own_item_x, %0;\nmov.u32 own_item_y, %1;\nmov.u32 own_item_z, %2;\n"                \
                         "mov.u32 own_group_x, %3;\nmov.u32 own_group_y, %4;\nmov.u32 own_group_z, %5;\n"             \
                         "mov.u32 own_barrier, %6;\nmov.u64 own_local, %7;\nmov.u64 own_args, %8;\n{\n" TEXT "}\n}"   \
                         :: "r"(item % LX), "r"(item / LX % LY), "r"(item / (LX * LY) % LZ), "r"(group % GX),         \
                            "r"(group / GX % GY), "r"(group / (GX * GY) % GZ), "r"(15 - slot),                        \
                            "l"(LOCAL_ADDRESS(pool) + slot * BYTES), "l"(LOCAL_ADDRESS(args)) : "memory");            \
    }

#define PARAMETER(n) , __global char *pointer##n
#define KEEP(n) pointers[n] = (ulong)pointer##n;

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void resident(__global uint *counters, uint first, uint end POINTERS(PARAMETER)) {
    __local uchar pool[LOCAL_BYTES] __attribute__((aligned(1024)));
    __local ulong pointers[POINTER_COUNT], args[MOST_ARGS];
    __local uint drawn;
    const uint id = get_local_id(0);
    if (id == 0) {
        POINTERS(KEEP)
        drawn = atomic_inc(counters + DRAWN);
    }
    for (uint at = first;;) {
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint ticket = drawn;
        while (at < end && ticket >= steps[at].end_task) at++;
        if (at == end) break;
        const Step step = steps[at];
        const uint task = ticket - step.first_task, tasks = step.end_task - step.first_task;
        // The second warp fetches the arguments, while the first waits for the earlier steps.
        if (id >= 32 && id < 32 + MOST_ARGS) {
            const ulong value = values[step.first_value + id - 32];
            args[id - 32] = step.pointers >> (id - 32) & 1 ? pointers[value] : value;
        }
        if (id == 0) {
            uint done, polls = 0;
            do {
                asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(done) : "l"(counters + DONE) : "memory");
                if (++polls == MOST_POLLS) asm volatile("trap;");
            } while (done < step.first_task);
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        switch (step.block) { BLOCKS }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (id == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(counters + DONE) : "memory");
        if (id == 32) drawn = atomic_inc(counters + DRAWN);
    }
    if (id == 0) {  // the last group to leave makes the counters ready for the next launch
        uint gone;
        asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;" : "=r"(gone) : "l"(counters + GONE) : "memory");
        if (gone == get_num_groups(0) - 1) counters[DRAWN] = counters[DONE] = counters[GONE] = 0;
    }
}

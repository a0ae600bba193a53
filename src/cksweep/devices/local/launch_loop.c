// Queues a table of launches. launch_loop.py builds this, and has the same loop in Python.
#include <stddef.h>

typedef int (*Enqueue)(void *queue, void *kernel, unsigned axes, const size_t *offset, const size_t *global,
                       const size_t *local, unsigned waits, const void *events, void *event);

typedef struct {
    Enqueue enqueue;  // clEnqueueNDRangeKernel
    void *queue, *kernel;
    size_t axes;
    const size_t *global, *local;
} Launch;

// Returns the index of the first launch that fails, or else `end`.
int enqueue_all(const Launch *launches, int start, int end) {
    for (int at = start; at < end; at++) {
        const Launch one = launches[at];
        if (one.enqueue(one.queue, one.kernel, (unsigned)one.axes, NULL, one.global, one.local, 0, NULL, NULL)) return at;
    }
    return end;
}

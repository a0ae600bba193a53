// It is right only where WG is a power of two.
__kernel void reduce(__global const long *x, __global long *y, int width, __local ulong *sums) {
    const int item = get_local_id(0), row = get_group_id(0);
    sums[item] = 0;
    for (int i = item; i < width; i += WG) sums[item] += x[row * width + i];
    for (int step = WG / 2; step; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < step) sums[item] += sums[item + step];
    }
    if (!item) y[row] = sums[0];
}

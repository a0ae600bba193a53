#pragma OPENCL EXTENSION cl_khr_fp64 : enable

__kernel void spmv(__global const ulong *starts, __global const uint *columns, __global const double *values,
                   __global const double *x, __global double *y, uint rows, double alpha) {
    const uint row = get_global_id(0);
    if (row >= rows) return;
    SUM sum = 0;
    for (ulong at = starts[row]; at < starts[row + 1]; at++) sum += values[at] * x[columns[at]];
    y[row] = alpha * sum;
}

// A sparse matrix in CSR form times a vector, with eight lanes for each row.
#include "bounds.h"

KERNEL spmv(float* __restrict__ y, const int* __restrict__ starts, const int* __restrict__ columns,
            const float* __restrict__ values, const float* __restrict__ x) {
    const int row = (blockIdx.x * blockDim.x + threadIdx.x) / 8, lane = threadIdx.x % 8;
    float sum = 0;
    for (int i = starts[row] + lane, end = starts[row + 1]; i < end; i += 8) sum += values[i] * x[columns[i]];
    for (int step = 4; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step, 8);
    if (lane == 0) y[row] = sum;
}

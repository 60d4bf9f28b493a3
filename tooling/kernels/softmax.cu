// The softmax of each row, with a warp to a row.
#include "bounds.h"

KERNEL softmax(float* out, const float* in, int rows, int columns) {
    const int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    float largest = -1e30f, total = 0;
    for (int i = lane; i < columns; i += 32) largest = fmaxf(largest, in[row * columns + i]);
    for (int step = 16; step; step /= 2)
        largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, step));
    for (int i = lane; i < columns; i += 32) total += expf(in[row * columns + i] - largest);
    for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
    for (int i = lane; i < columns; i += 32)
        out[row * columns + i] = expf(in[row * columns + i] - largest) / total;
}

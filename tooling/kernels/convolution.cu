// A 9 x 9 convolution from a shared tile, with four results a thread.
#include "bounds.h"

KERNEL convolution(float* __restrict__ out, const float* __restrict__ in, const float* __restrict__ filter, int n) {
    __shared__ float tile[40][40], weight[81];
    const int x = threadIdx.x, y = threadIdx.y * 4, t = threadIdx.y * 32 + x;
    in += blockIdx.y * 32 * (n + 8) + blockIdx.x * 32;
    for (int i = t; i < 1600; i += 256) tile[i / 40][i % 40] = in[i / 40 * (n + 8) + i % 40];
    if (t < 81) weight[t] = filter[t];
    __syncthreads();
    float sum[4] = {};
#pragma unroll
    for (int i = 0; i < 81; ++i)
        for (int row = 0; row < 4; ++row) sum[row] += weight[i] * tile[y + row + i / 9][x + i % 9];
    for (int row = 0; row < 4; ++row) out[(blockIdx.y * 32 + y + row) * n + blockIdx.x * 32 + x] = sum[row];
}

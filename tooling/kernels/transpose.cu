// A matrix transpose through padded shared memory.
#include "bounds.h"

KERNEL transpose(float* __restrict__ out, const float* __restrict__ in, int n) {
    __shared__ float tile[32][33];
    const int x = threadIdx.x, y = threadIdx.y;
    for (int i = 0; i < 32; i += 8) tile[y + i][x] = in[(blockIdx.y * 32 + y + i) * n + blockIdx.x * 32 + x];
    __syncthreads();
    for (int i = 0; i < 32; i += 8) out[(blockIdx.x * 32 + y + i) * n + blockIdx.y * 32 + x] = tile[x][y + i];
}

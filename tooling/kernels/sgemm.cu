// C = A B for square matrices: 128 x 128 tiles in shared memory, 8 x 8 results a thread.
#include "bounds.h"

BOUNDED(256) sgemm(float* __restrict__ c, const float* __restrict__ a, const float* __restrict__ b, int n) {
    __shared__ __align__(16) float left[8][132], right[8][128];
    const int t = threadIdx.x, x = t % 16 * 4, y = t / 16 * 4;
    a += (blockIdx.y * 128 + t / 2) * n + t % 2 * 4;
    b += t / 32 * n + blockIdx.x * 128 + t % 32 * 4;
    float sum[8][8] = {};
    float4 from_a = *(const float4*)a, from_b = *(const float4*)b;
    for (int k = 8; k <= n; k += 8) {
        for (int i = 0; i < 4; ++i) left[t % 2 * 4 + i][t / 2] = (&from_a.x)[i];
        *(float4*)&right[t / 32][t % 32 * 4] = from_b;
        __syncthreads();
        if (k < n) from_a = *(const float4*)(a + k), from_b = *(const float4*)(b + k * n);
#pragma unroll
        for (int s = 0; s < 8; ++s)
#pragma unroll
            for (int i = 0; i < 8; ++i)
#pragma unroll
                for (int j = 0; j < 8; ++j)
                    sum[i][j] += left[s][y + i / 4 * 64 + i % 4] * right[s][x + j / 4 * 64 + j % 4];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 8; ++i)
#pragma unroll
        for (int j = 0; j < 8; j += 4)
            *(float4*)&c[(blockIdx.y * 128 + y + i / 4 * 64 + i % 4) * n + blockIdx.x * 128 + x + j * 16] =
                make_float4(sum[i][j], sum[i][j + 1], sum[i][j + 2], sum[i][j + 3]);
}

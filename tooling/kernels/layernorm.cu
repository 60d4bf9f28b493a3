// Layer normalisation of rows of 4,096, each held in one block's registers.
#include "bounds.h"

__device__ float block_sum(float value, float* partial) {
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < 8; ++warp) sum += partial[warp];
    return sum;
}

KERNEL layernorm(float4* __restrict__ out, const float4* __restrict__ in, const float4* __restrict__ scale,
                 const float4* __restrict__ shift) {
    __shared__ float partial[2][8];
    const int base = blockIdx.x * 1024 + threadIdx.x;
    float4 row[4];
    float* value = &row[0].x;
    float sum = 0, squares = 0;
    for (int i = 0; i < 4; ++i) row[i] = in[base + i * 256];
    for (int i = 0; i < 16; ++i) sum += value[i];
    const float mean = block_sum(sum, partial[0]) / 4096;
    for (int i = 0; i < 16; ++i) value[i] -= mean, squares += value[i] * value[i];
    const float inverse = rsqrtf(block_sum(squares, partial[1]) / 4096 + 1e-5f);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float4 gain = scale[threadIdx.x + i * 256], bias = shift[threadIdx.x + i * 256];
        for (int j = 0; j < 4; ++j) value[4 * i + j] = value[4 * i + j] * inverse * (&gain.x)[j] + (&bias.x)[j];
        out[base + i * 256] = row[i];
    }
}

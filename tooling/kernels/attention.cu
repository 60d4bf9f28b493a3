// Single-precision attention with an online softmax, a query of 32 features a thread.
#include "bounds.h"

KERNEL attention(float* __restrict__ out, const float* __restrict__ q, const float4* __restrict__ k,
                 const float4* __restrict__ v, int length) {
    __shared__ __align__(16) float keys[16][32], values[16][32];
    const int row = (blockIdx.y * length + blockIdx.x * 128 + threadIdx.x) * 32;
    float query[32], total[32] = {}, peak = -1e30f, mass = 0;
    for (int d = 0; d < 32; d += 4) *(float4*)&query[d] = *(const float4*)&q[row + d];
    for (int start = 0; start < length; start += 16) {
        ((float4*)keys)[threadIdx.x] = k[(blockIdx.y * length + start) * 8 + threadIdx.x];
        ((float4*)values)[threadIdx.x] = v[(blockIdx.y * length + start) * 8 + threadIdx.x];
        __syncthreads();
#pragma unroll 1
        for (int group = 0; group < 16; group += 8) {
            float score[8] = {}, higher = peak;
#pragma unroll
            for (int j = 0; j < 8; ++j) {
                for (int d = 0; d < 32; ++d) score[j] += query[d] * keys[group + j][d];
                higher = fmaxf(higher, score[j]);
            }
            const float fade = __expf(peak - higher);
            peak = higher, mass *= fade;
            for (int d = 0; d < 32; ++d) total[d] *= fade;
#pragma unroll
            for (int j = 0; j < 8; ++j) {
                const float weight = __expf(score[j] - peak);
                mass += weight;
                for (int d = 0; d < 32; ++d) total[d] += weight * values[group + j][d];
            }
        }
        __syncthreads();
    }
    for (int d = 0; d < 32; ++d) total[d] *= 1 / mass;
    for (int d = 0; d < 32; d += 4) *(float4*)&out[row + d] = *(float4*)&total[d];
}

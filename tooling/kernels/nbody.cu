// All-pairs gravity, with bodies staged through shared memory.
#include "bounds.h"

KERNEL nbody(float4* __restrict__ acceleration, const float4* __restrict__ bodies, int n) {
    __shared__ float4 tile[128];
    const int i = blockIdx.x * 128 + threadIdx.x;
    const float4 self = bodies[i];
    float4 sum = {};
    for (int start = 0; start < n; start += 128) {
        tile[threadIdx.x] = bodies[start + threadIdx.x];
        __syncthreads();
#pragma unroll 16
        for (int j = 0; j < 128; ++j) {
            const float x = tile[j].x - self.x, y = tile[j].y - self.y, z = tile[j].z - self.z;
            const float inverse = rsqrtf(x * x + y * y + z * z + 0.01f);
            const float pull = tile[j].w * inverse * inverse * inverse;
            sum.x += x * pull, sum.y += y * pull, sum.z += z * pull;
        }
        __syncthreads();
    }
    acceleration[i] = sum;
}

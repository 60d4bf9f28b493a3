// An eighth-order 3-D Laplacian, marching along z with a queue in registers.
#include "bounds.h"

KERNEL stencil(float* __restrict__ out, const float* __restrict__ in, int n) {
    const float weight[5] = {-8.5417f, 1.6f, -0.2f, 0.0254f, -0.0018f};
    const int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y, plane = n * n;
    if (x < 4 || y < 4 || x >= n - 4 || y >= n - 4) return;
    const int first = 4 + blockIdx.z * 32, last = min(first + 32, n - 4);
    int at = first * plane + y * n + x;
    float queue[9];
    for (int i = 1; i < 9; ++i) queue[i] = in[at + (i - 5) * plane];
    for (int z = first; z < last; ++z, at += plane) {
        for (int i = 0; i < 8; ++i) queue[i] = queue[i + 1];
        queue[8] = in[at + 4 * plane];
        float sum = weight[0] * queue[4];
#pragma unroll
        for (int r = 1; r < 5; ++r)
            sum += weight[r] * (queue[4 - r] + queue[4 + r] + in[at - r] + in[at + r] + in[at - r * n] + in[at + r * n]);
        out[at] = sum;
    }
}

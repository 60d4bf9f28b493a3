// A filter of any radius over an image, clamped at its edges.
#include "bounds.h"

KERNEL blur(float* out, const float* image, const float* weights, int width, int height,
            int radius) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    float sum = 0;
    for (int dy = -radius; dy <= radius; ++dy)
        for (int dx = -radius; dx <= radius; ++dx) {
            const int row = min(max(y + dy, 0), height - 1),
                      column = min(max(x + dx, 0), width - 1);
            sum += image[row * width + column] *
                   weights[(dy + radius) * (2 * radius + 1) + dx + radius];
        }
    out[y * width + x] = sum;
}

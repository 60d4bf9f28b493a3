// Max pooling over a batch of feature maps, with a thread for each output.
#include "bounds.h"

KERNEL pooling(float* out, const float* in, int maps, int height, int width, int window,
               int stride) {
    const int rows = (height - window) / stride + 1, columns = (width - window) / stride + 1;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < maps * rows * columns;
         i += gridDim.x * blockDim.x) {
        const int x = i % columns, y = i / columns % rows, map = i / columns / rows;
        float largest = -1e30f;
        for (int dy = 0; dy < window; ++dy)
            for (int dx = 0; dx < window; ++dx)
                largest =
                    fmaxf(largest, in[(map * height + y * stride + dy) * width + x * stride + dx]);
        out[i] = largest;
    }
}

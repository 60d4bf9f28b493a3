// The forward and backward sweeps of many tridiagonal systems, which are stored interleaved.
#include "bounds.h"

KERNEL tridiagonal(float* x, float* scratch, const float* lower, const float* diagonal,
                   const float* upper, const float* right, int size, int systems) {
    const int system = blockIdx.x * blockDim.x + threadIdx.x;
    if (system >= systems) return;
    float factor = 0, value = 0;
    for (int row = 0; row < size; ++row) {
        const int at = row * systems + system;
        const float pivot = diagonal[at] - lower[at] * factor;
        scratch[at] = factor = upper[at] / pivot;
        x[at] = value = (right[at] - lower[at] * value) / pivot;
    }
    for (int row = size - 2; row >= 0; --row) {
        const int at = row * systems + system;
        x[at] = value = x[at] - scratch[at] * value;
    }
}

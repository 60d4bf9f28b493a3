// One step of the magnetic field on a Yee grid.
#include "bounds.h"

KERNEL maxwell(float* hx, float* hy, float* hz, const float* ex, const float* ey, const float* ez,
               float step, int nx, int ny, int nz) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    const int z = blockIdx.z, at = (z * ny + y) * nx + x;
    if (x >= nx - 1 || y >= ny - 1 || z >= nz - 1) return;
    hx[at] -= step * (ez[at + nx] - ez[at] - ey[at + nx * ny] + ey[at]);
    hy[at] -= step * (ex[at + nx * ny] - ex[at] - ez[at + 1] + ez[at]);
    hz[at] -= step * (ey[at + 1] - ey[at] - ex[at + nx] + ex[at]);
}

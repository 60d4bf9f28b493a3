// One stream-and-collide step of a D3Q27 lattice Boltzmann fluid on a periodic cube.
#include "bounds.h"

KERNEL boltzmann(float* __restrict__ out, const float* __restrict__ in, int n) {
    const int x = threadIdx.x, y = blockIdx.x, z = blockIdx.y, cells = n * n * n;
    float f[27], density = 0, ux = 0, uy = 0, uz = 0;
#pragma unroll
    for (int q = 0; q < 27; ++q) {
        const int dx = q % 3 - 1, dy = q / 3 % 3 - 1, dz = q / 9 - 1;
        f[q] = in[q * cells + (((z - dz) & (n - 1)) * n + ((y - dy) & (n - 1))) * n + ((x - dx) & (n - 1))];
        density += f[q], ux += dx * f[q], uy += dy * f[q], uz += dz * f[q];
    }
    const float inverse = 1 / density;
    ux *= inverse, uy *= inverse, uz *= inverse;
    const float rest = 1 - 1.5f * (ux * ux + uy * uy + uz * uz);
#pragma unroll
    for (int q = 0; q < 27; ++q) {
        const int dx = q % 3 - 1, dy = q / 3 % 3 - 1, dz = q / 9 - 1;
        const float weight = 8.0f / 27 / (1 << 2 * (dx * dx + dy * dy + dz * dz));
        const float along = 3 * (dx * ux + dy * uy + dz * uz);
        const float settled = weight * density * (rest + along + 0.5f * along * along);
        out[q * cells + (z * n + y) * n + x] = f[q] + 1.2f * (settled - f[q]);
    }
}

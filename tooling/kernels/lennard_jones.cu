// Lennard-Jones forces from a neighbour list.
#include "bounds.h"

KERNEL lennard_jones(float4* __restrict__ forces, const float4* __restrict__ positions,
                     const int* __restrict__ neighbours, int count, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const float4 self = positions[i];
    float4 force = {};
    for (int j = 0; j < count; ++j) {
        const float4 other = positions[neighbours[j * n + i]];
        const float x = self.x - other.x, y = self.y - other.y, z = self.z - other.z;
        const float squared = x * x + y * y + z * z + 0.01f;
        if (squared < 2.5f) {
            const float inverse = 1 / squared, sixth = inverse * inverse * inverse;
            const float push = inverse * sixth * (48 * sixth - 24);
            force.x += x * push, force.y += y * push, force.z += z * push;
        }
    }
    forces[i] = force;
}

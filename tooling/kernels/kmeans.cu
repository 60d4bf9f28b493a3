// The nearest centre of each point. The points are stored one coordinate after another.
#include "bounds.h"

KERNEL kmeans(int* labels, const float* points, const float* centres, int count, int clusters,
              int dimensions) {
    const int point = blockIdx.x * blockDim.x + threadIdx.x;
    if (point >= count) return;
    float least = 1e30f;
    int nearest = 0;
    for (int cluster = 0; cluster < clusters; ++cluster) {
        float distance = 0;
        for (int axis = 0; axis < dimensions; ++axis) {
            const float gap = points[axis * count + point] - centres[cluster * dimensions + axis];
            distance += gap * gap;
        }
        if (distance < least) least = distance, nearest = cluster;
    }
    labels[point] = nearest;
}

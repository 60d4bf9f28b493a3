// CUB's block-wide merge sort, of tiles of 2,816 keys.
#include "bounds.h"
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_store.cuh>

struct Less {
    __device__ bool operator()(float a, float b) const { return a < b; }
};

BOUNDED(256) cub_merge_sort(float* __restrict__ out, const float* __restrict__ in) {
    using Sort = cub::BlockMergeSort<float, 256, 11>;
    using Store = cub::BlockStore<float, 256, 11, cub::BLOCK_STORE_WARP_TRANSPOSE>;
    __shared__ union { Sort::TempStorage sort; Store::TempStorage store; } storage;
    float keys[11];
    cub::LoadDirectStriped<256>(threadIdx.x, in + blockIdx.x * 2816, keys);
    Sort(storage.sort).Sort(keys, Less());
    __syncthreads();
    Store(storage.store).Store(out + blockIdx.x * 2816, keys);
}

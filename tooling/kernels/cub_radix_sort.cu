// CUB's block-wide radix sort, of tiles of 2,048 keys.
#include "bounds.h"
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_store.cuh>

BOUNDED(128) cub_radix_sort(unsigned* __restrict__ out, const unsigned* __restrict__ in) {
    using Sort = cub::BlockRadixSort<unsigned, 128, 16>;
    __shared__ Sort::TempStorage storage;
    unsigned keys[16];
    cub::LoadDirectStriped<128>(threadIdx.x, in + blockIdx.x * 2048, keys);
    Sort(storage).SortBlockedToStriped(keys);
    cub::StoreDirectStriped<128>(threadIdx.x, out + blockIdx.x * 2048, keys);
}

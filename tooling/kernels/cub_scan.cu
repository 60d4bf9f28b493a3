// CUB's block-wide prefix sum, of tiles of 3,840 numbers.
#include "bounds.h"
#include <cub/block/block_load.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

BOUNDED(256) cub_scan(int* __restrict__ out, const int* __restrict__ in) {
    using Load = cub::BlockLoad<int, 256, 15, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Scan = cub::BlockScan<int, 256, cub::BLOCK_SCAN_WARP_SCANS>;
    using Store = cub::BlockStore<int, 256, 15, cub::BLOCK_STORE_WARP_TRANSPOSE>;
    __shared__ union { Load::TempStorage load; Scan::TempStorage scan; Store::TempStorage store; } storage;
    int items[15];
    Load(storage.load).Load(in + blockIdx.x * 3840, items);
    __syncthreads();
    Scan(storage.scan).InclusiveSum(items, items);
    __syncthreads();
    Store(storage.store).Store(out + blockIdx.x * 3840, items);
}

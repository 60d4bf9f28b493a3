// A whole program with its own benchmark. From this folder:
//
//   ciq-catalog tune main.cu --kernel ridge --block 256 --run '{exe}' \
//       --metric 'time: ([0-9.]+)' --compare 'checksum: .*' --budget 40 -o run
//   ciq-catalog exec run/recipe.json -- nvcc -arch=native main.cu -o ridge

#include <cstdio>
#include <cstdlib>

#include "../spilling/ridge.cu"

constexpr int COUNT = 1 << 19, REPEATS = 200;

__global__ void fill(float* values, unsigned seed) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    values[index] = (((index + seed) * 2654435761u) >> 8) / 8388608.0f - 1.0f;
}

__global__ void sum_bits(unsigned long long* sum, const float* values) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(sum, (unsigned long long)__float_as_uint(values[index]) * (index | 1));
}

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    std::exit(1);
}

static float* filled(int rows, unsigned seed) {
    float* values;
    check(cudaMalloc(&values, sizeof(float) * rows * COUNT));
    fill<<<rows * COUNT / 256, 256>>>(values, seed);
    return values;
}

int main() {
    float *x = filled(N, 0), *a = filled(at(N, 0), 1), *b = filled(N, 2), milliseconds;
    cudaEvent_t start, end;
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&end));
    for (int repeat = -REPEATS; repeat < REPEATS; ++repeat) {  // the first half warms up
        if (repeat == 0) check(cudaEventRecord(start));
        ridge<<<COUNT / 256, 256>>>(x, a, b, 12.0f, COUNT);
    }
    check(cudaGetLastError());
    check(cudaEventRecord(end));
    check(cudaEventSynchronize(end));
    check(cudaEventElapsedTime(&milliseconds, start, end));

    unsigned long long *sum, checksum;
    check(cudaMalloc(&sum, sizeof checksum));
    check(cudaMemset(sum, 0, sizeof checksum));
    sum_bits<<<N * COUNT / 256, 256>>>(sum, x);
    check(cudaMemcpy(&checksum, sum, sizeof checksum, cudaMemcpyDeviceToHost));
    std::printf("time: %.5f ms\nchecksum: %016llx\n", milliseconds / REPEATS, checksum);
}

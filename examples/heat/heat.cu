// Heat spreads over a plate, and drives a reaction. Run it as: heat [SIDE [STEPS]]

#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

constexpr int REACH = 2, WIDTH = 2 * REACH + 1;
__constant__ float weights[WIDTH * WIDTH];

struct Plate {
    int side;
    float* cells;
};

__global__ void spread(Plate next, Plate now) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= now.side || y >= now.side) return;
    float sum = 0;
    for (int row = 0; row < WIDTH; ++row)
        for (int column = 0; column < WIDTH; ++column) {
            const int i = (y + row - REACH + now.side) % now.side;
            const int j = (x + column - REACH + now.side) % now.side;
            sum += weights[row * WIDTH + column] * now.cells[i * now.side + j];
        }
    next.cells[y * next.side + x] = sum;
}

template <int SUBSTEPS>
__global__ void react(float* heat, float* fuel, const float* cooling, float rate, int count) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        for (int step = 0; step < SUBSTEPS; ++step) {
            const float burnt = rate * fuel[i] * heat[i] / (1 + heat[i]);
            fuel[i] -= burnt;
            heat[i] += burnt - (cooling ? cooling[i] : 0);
        }
}

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    std::exit(1);
}

static float* on_gpu(const std::vector<float>& values) {
    float* copy;
    check(cudaMalloc(&copy, sizeof(float) * values.size()));
    check(cudaMemcpy(copy, values.data(), sizeof(float) * values.size(), cudaMemcpyHostToDevice));
    return copy;
}

int main(int count, char** words) {
    const int side = count > 1 ? std::atoi(words[1]) : 2048, cells = side * side;
    const int steps = count > 2 ? std::atoi(words[2]) : 400;
    std::vector<float> values(cells), even(WIDTH * WIDTH, 1.0f / (WIDTH * WIDTH));
    for (int i = 0; i < cells; ++i) values[i] = (i * 2654435761u >> 24) / 256.0f;
    check(cudaMemcpyToSymbol(weights, even.data(), sizeof weights));
    Plate now{side, on_gpu(values)}, next{side, on_gpu(values)};
    float* fuel = on_gpu(values);

    const unsigned tiles = (side + 15) / 16;
    for (int step = 0; step < steps; ++step) {
        spread<<<dim3(tiles, tiles), dim3(16, 16)>>>(next, now);
        react<4><<<tiles * 8, step % 10 ? 128 : 256>>>(next.cells, fuel, nullptr, 1e-3f, cells);
        std::swap(now, next);
    }
    check(cudaGetLastError());
    check(cudaMemcpy(values.data(), now.cells, sizeof(float) * cells, cudaMemcpyDeviceToHost));
    double total = 0;
    for (float value : values) total += value;
    std::printf("checksum: %a\n", total);
}

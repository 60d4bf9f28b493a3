// Many small ridge regressions at once, as in alternating least squares: each thread solves
// (A + lambda I) x = b for one symmetric 11 x 11 system, by Cholesky factorisation in registers.
//
// The launch bounds ask for four blocks on each multiprocessor, which leaves 64 registers a
// thread. That suited a smaller system; this one no longer fits, and spills.

constexpr int N = 11;

__host__ __device__ constexpr int at(int row, int column) { return row * (row + 1) / 2 + column; }

// Element e of system s lies at [e * count + s], so that neighbouring threads read together.
__global__ void __launch_bounds__(256, 4)
    ridge(float* __restrict__ x, const float* __restrict__ a, const float* __restrict__ b,
          float lambda, int count) {
    const int system = blockIdx.x * blockDim.x + threadIdx.x;
    if (system >= count) return;

    float l[at(N, 0)], y[N];
#pragma unroll
    for (int e = 0; e < at(N, 0); ++e) l[e] = a[e * count + system];
#pragma unroll
    for (int i = 0; i < N; ++i) y[i] = b[i * count + system];

#pragma unroll
    for (int j = 0; j < N; ++j) {
        const float inverse = rsqrtf(l[at(j, j)] + lambda);
        l[at(j, j)] = inverse;
        y[j] *= inverse;
#pragma unroll
        for (int i = j + 1; i < N; ++i) {
            l[at(i, j)] *= inverse;
            y[i] -= l[at(i, j)] * y[j];
#pragma unroll
            for (int k = j + 1; k <= i; ++k) l[at(i, k)] -= l[at(i, j)] * l[at(k, j)];
        }
    }
#pragma unroll
    for (int i = N - 1; i >= 0; --i) {
#pragma unroll
        for (int k = i + 1; k < N; ++k) y[i] -= l[at(k, i)] * y[k];
        y[i] *= l[at(i, i)];
        x[i * count + system] = y[i];
    }
}

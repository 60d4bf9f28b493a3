// The probe corpus. Each kernel gives some kind of control something to change. It includes no
// header, so that every NVRTC can compile it, and is small, since it is compiled thousands of times.
// kernels.ptx is generated from this file by tooling/generate.py.

// With EVERY_KERNEL, the PTX has them all, and targets.py leaves out those that a target lacks.
#ifdef EVERY_KERNEL
#define FROM_CAPABILITY(number) 1
#else
#define FROM_CAPABILITY(number) (__CUDA_ARCH__ >= number * 10)
#endif

// Many live values and no launch bounds.
template <int N, class Number>
__device__ __forceinline__ void mix(Number* out, const Number* in, int rounds) {
    Number value[N];
#pragma unroll
    for (int i = 0; i < N; ++i) value[i] = in[threadIdx.x + i * 128];
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
#pragma unroll
        for (int i = 0; i < N; ++i) value[i] = value[i] * value[(i + 7) % N] + value[(i + 3) % N];
    }
    Number sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += value[i];
    out[threadIdx.x] = sum;
}

// In double precision, it needs more registers than any budget but the largest allows.
extern "C" __global__ void pressure(double* out, const double* in, int rounds) {
    mix<86>(out, in, rounds);
}

// Launch bounds that force spills.
extern "C" __global__ void __launch_bounds__(256, 6) bounded(float* out, const float* in, int n) {
    mix<42>(out, in, n);
}

// A loop for ptxas to unroll, with plain and read-only loads.
extern "C" __global__ void loop(float* out, const int* index, const float* __restrict__ x, int n) {
    float sum = 0;
    int i = 0;
    // In assembly, so that the front end neither unrolls it nor marks it as not to be unrolled.
    asm volatile(
        "{ .reg .pred p; .reg .b32 j; .reg .f32 v; .reg .b64 a;\n"
        "AGAIN: mad.wide.s32 a, %1, 4, %2; ld.global.s32 j, [a];\n"
        "mad.wide.s32 a, j, 4, %3; ld.global.nc.f32 v, [a]; fma.rn.f32 %0, v, v, %0;\n"
        "add.s32 %1, %1, 1; setp.lt.s32 p, %1, %4; @p bra AGAIN; }"
        : "+f"(sum), "+r"(i)
        : "l"(index + threadIdx.x), "l"(x), "r"(n));
    out[threadIdx.x] = sum;
}

// Shared memory, with loads that can be moved ahead at a cost in registers. Its launch bounds
// leave the number of blocks open.
extern "C" __global__ void __launch_bounds__(128) tile(float* out, const float* a, const float* b, int n) {
    __shared__ float left[8][64], right[8][64];
    float sum[4][4] = {};
#pragma unroll 1
    for (int k = 0; k < n; k += 8) {
        left[threadIdx.y][threadIdx.x] = a[k * n + threadIdx.x];
        right[threadIdx.y][threadIdx.x] = b[k * n + threadIdx.y];
        __syncthreads();
#pragma unroll
        for (int step = 0; step < 6; ++step)
            for (int i = 0; i < 4; ++i)
                for (int j = 0; j < 4; ++j)
                    sum[i][j] += left[step][threadIdx.y * 4 + i] * right[step][threadIdx.x * 4 + j];
        __syncthreads();
    }
    for (int i = 0; i < 16; ++i) out[threadIdx.x + i * 128] = sum[i / 4][i % 4];
}

__device__ __noinline__ double polynomial(double x) {
    return ((x * 0.318309886183 + 1.570796326794) * x + 2.718281828459) * x + 1.414213562373;
}

// A call, a switch and double-precision literals.
extern "C" __global__ void branches(double* out, const int* code) {
    double x = out[threadIdx.x];
    switch (code[threadIdx.x]) {
        case 0: out[1] = polynomial(x); break;
        case 1: out[7] = x * 0.577215664901; break;
        case 2: out[2] = x + out[9]; break;
        case 3: out[code[3]] = -x; break;
        case 4: out[4] = x * x; out[40] = 1; break;
        case 5: return;
        case 7: out[11] = polynomial(x + 1) * x; break;
    }
    out[threadIdx.x + 64] = x;
}

// Arithmetic whose rounding can change, and a floating-point atomic.
extern "C" __global__ void rounding(float* out, const float* in) {
    float x = in[threadIdx.x], y = in[threadIdx.x + 32], product;
    // In assembly, so that it is left for ptxas to fuse.
    asm("mul.f32 %0, %1, %2; add.f32 %0, %0, %3;" : "=f"(product) : "f"(x), "f"(in[0]), "f"(y));
    out[threadIdx.x + 1] = x / y + sqrtf(y) + (y * x + 0.0f) * (0.0f - x);
    atomicAdd(out, product);
}

// Neighbouring words of known and unknown alignment, to vectorise.
extern "C" __global__ void vectors(int* __restrict__ out, const int* __restrict__ in, int n) {
    out = (int*)__builtin_assume_aligned(out, 16);
    in = (const int*)__builtin_assume_aligned(in, 16);
    for (int i = 0; i < 3; ++i) out[threadIdx.x * 4 + i] = in[threadIdx.x * 4 + i] + n;
#pragma unroll 4
    for (int i = 0; i < n; ++i) out[i + 1024] = in[i + 1024] * 3;
    out[blockDim.x] = 0;
}

#if FROM_CAPABILITY(75)
// Tensor cores.
extern "C" __global__ void tensor(float* out, const unsigned* in, int n) {
    float sum[4][4] = {};
#pragma unroll 1
    for (int k = 0; k < n; ++k) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const unsigned* at = in + k * 384 + i * 96 + threadIdx.x;
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                : "+f"(sum[i][0]), "+f"(sum[i][1]), "+f"(sum[i][2]), "+f"(sum[i][3])
                : "r"(at[0]), "r"(at[32]), "r"(at[64]));
        }
    }
    for (int i = 0; i < 16; ++i) out[threadIdx.x + i * 32] = sum[i / 4][i % 4];
}
#endif

#if FROM_CAPABILITY(80)
// Asynchronous copies into shared memory, one stage ahead of their use.
extern "C" __global__ void copies(float* out, const float4* in, int n) {
    __shared__ float4 stages[2][128];
    float sum = 0;
#pragma unroll 1
    for (int k = 0; k < n; ++k) {
        const unsigned next = __cvta_generic_to_shared(&stages[k & 1][threadIdx.x]);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.commit_group; cp.async.wait_group 1;"
                     : : "r"(next), "l"(in + k * 128 + threadIdx.x) : "memory");
        __syncthreads();
        const float4 ready = stages[~k & 1][threadIdx.x ^ 1];
        sum += ready.x * ready.y + ready.z * ready.w;
    }
    out[threadIdx.x] = sum;
}
#endif

#if defined(EVERY_KERNEL) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
// Hopper's matrix products, which a whole warpgroup issues.
extern "C" __global__ void warpgroup(float* out, const unsigned long long* tiles, int n) {
    float sum[4] = {};
#pragma unroll 1
    for (int k = 0; k < n; ++k)
        asm volatile("wgmma.fence.sync.aligned;\n"
                     "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;\n"
                     "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                     : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                     : "l"(tiles[2 * k]), "l"(tiles[2 * k + 1]));
    for (int i = 0; i < 4; ++i) out[threadIdx.x + i * 128] = sum[i];
}
#endif

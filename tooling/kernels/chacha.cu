// The ChaCha20 stream cipher, a 64-byte block for each thread.
#include "bounds.h"

__device__ __forceinline__ void quarter(unsigned& a, unsigned& b, unsigned& c, unsigned& d) {
    a += b, d ^= a, d = __funnelshift_l(d, d, 16), c += d, b ^= c, b = __funnelshift_l(b, b, 12);
    a += b, d ^= a, d = __funnelshift_l(d, d, 8), c += d, b ^= c, b = __funnelshift_l(b, b, 7);
}

KERNEL chacha(uint4* __restrict__ out, const uint4* __restrict__ in, const unsigned* __restrict__ key) {
    const unsigned block = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned start[16], x[16];
    for (int i = 0; i < 16; ++i) x[i] = start[i] = i == 12 ? block : key[i];
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        for (int i = 0; i < 4; ++i) quarter(x[i], x[4 + i], x[8 + i], x[12 + i]);
        for (int i = 0; i < 4; ++i) quarter(x[i], x[4 + (i + 1) % 4], x[8 + (i + 2) % 4], x[12 + (i + 3) % 4]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        uint4 text = in[block * 4 + i];
        for (int j = 0; j < 4; ++j) (&text.x)[j] ^= x[4 * i + j] + start[4 * i + j];
        out[block * 4 + i] = text;
    }
}

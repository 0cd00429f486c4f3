// Nothing but 32 x 32 + 64-bit multiply-adds, 32 to a turn: the most that a GPU can do of them.
#include "layout.h"

extern "C" __global__ void ceiling(const u32 *turns, u64 *out, void *, void *, void *, void *) {
    u32 factors[32];
    u64 sums[32], total = 0;
#pragma unroll
    for (int j = 0; j < 32; j++) sums[j] = factors[j] = opaque(threadIdx.x + j);
#pragma unroll 8
    for (u32 turn = *turns; turn; turn--) {
        u32 digit = opaque(turn);
#pragma unroll
        for (int j = 0; j < 32; j++) sums[j] = multiply_add(factors[j], digit, sums[j]);
    }
#pragma unroll
    for (int j = 0; j < 32; j++) total ^= sums[j];
    out[threadIdx.x] = total;
}

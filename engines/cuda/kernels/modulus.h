// Montgomery arithmetic modulo n, in 32-bit words: for blinding, recombining and checking.
// It shares no code with prime.h, whose results it checks. It branches on the public key alone.
#pragma once
#include "layout.h"

// 1 if x < n, else 0.
INLINE u32 below_n(Number x, const PublicKey &key) {
    u32 borrow = 0;
#pragma unroll 8
    for (u32 j = 0; j < WORDS; j++) borrow = ((u64)x[j] - key.n[j / 4].limb[j % 4] - borrow) >> 63;
    return borrow;
}

// x = (x + top R) mod n, for a sum below 2n.
INLINE void reduce(Number x, u32 top, const PublicKey &key) {
    u32 too_large = mask_if_zero(below_n(x, key) & ~top), borrow = 0;
#pragma unroll 8
    for (u32 j = 0; j < WORDS; j++) {
        u64 difference = (u64)x[j] - (key.n[j / 4].limb[j % 4] & too_large) - borrow;
        x[j] = difference, borrow = difference >> 63;
    }
}

// out = a + b mod n, for a, b < n.
INLINE void add(Number out, Number a, Number b, const PublicKey &key) {
    u64 sum = 0;
#pragma unroll 8
    for (int j = 0; j < WORDS; j++) out[j] = sum = (sum >> 32) + a[j] + b[j];
    reduce(out, sum >> 32, key);
}

// out = a b / R mod n, for a < n. `out` may be either operand. The words of `b` are `stride` apart.
static __device__ __noinline__ void multiply(
    const PublicKey &key, Number out, Number a, const u32 *b, int stride
) {
    u32 t[WORDS + 1] = {};
#pragma unroll 1
    for (int i = 0; i < WORDS; i++) {
        InOrder n = {unhoisted(key.n, i)};
        Number row = {unhoisted(a.first, i)};
        u32 digit = b[i * stride];
        u64 product = multiply_add(row[0], digit, t[0]);
        u32 m = (u32)product * key.inverse;
        u64 reduced = multiply_add(n[0], m, (u32)product);
#pragma unroll
        for (int j = 1; j < WORDS; j++) {
            product = multiply_add(row[j], digit, t[j] + (product >> 32));
            t[j - 1] = reduced = multiply_add(n[j], m, (u32)product + (reduced >> 32));
        }
        u64 top = t[WORDS] + (product >> 32) + (reduced >> 32);
        t[WORDS - 1] = top, t[WORDS] = top >> 32;
    }
#pragma unroll
    for (int j = 0; j < WORDS; j++) out[j] = t[j];
    reduce(out, t[WORDS], key);
}

INLINE void multiply(Number out, Number a, Number b, const PublicKey &key) {
    multiply(key, out, a, b.first, THREADS);
}

INLINE void multiply(Number out, Number a, const u32 (&b)[WORDS], const PublicKey &key) {
    multiply(key, out, a, b, 1);
}

// out = base^(e - 1), both in Montgomery form. They are different numbers, and e is at least 3.
INLINE void raise(Number out, Number base, const PublicKey &key) {
    Number so_far = base;
    // An odd step squares. An even one multiplies by the base, if the exponent has that bit.
#pragma unroll 1
    for (int step = 2 * key.exponent_bits - 3; step >= 0; step--) {
        if (step % 2 == 0 && !(key.exponent[step / 64] >> (step / 2 % 32) & 1)) continue;
        multiply(out, so_far, step % 2 ? so_far : base, key);
        so_far = out;
    }
}

// out = value^e mod n, for value < n. All three numbers are different.
INLINE void public_operation(Number out, Number value, Number scratch, const PublicKey &key) {
    multiply(scratch, value, key.r_squared, key);
    raise(out, scratch, key);
    multiply(out, out, value, key);
}

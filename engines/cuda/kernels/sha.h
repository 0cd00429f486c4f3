// SHA-1 and SHA-2 (FIPS 180-4). The schedule is a queue that shifts, which keeps it in registers.
#pragma once
#include "layout.h"

// The fractions of the cube roots of the first primes. SHA-256 takes the upper halves.
static __constant__ const u64 ROUND_CONSTANTS[80] = {
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817,
};

// The fractions of their square roots: SHA-512's first state, then SHA-384's. SHA-256 takes the
// upper halves of SHA-512's words, and SHA-224 the lower halves of SHA-384's.
static __constant__ const u64 FIRST_STATES[16] = {
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
    0xcbbb9d5dc1059ed8, 0x629a292a367cd507, 0x9159015a3070dd17, 0x152fecd8f70e5939,
    0x67332667ffc00b31, 0x8eb44a8768581511, 0xdb0c2e0d64f98fa7, 0x47b5481dbefa4fa4,
};

template <class Word> INLINE Word rotate(Word x, int right) {
    return x >> right | x << (8 * sizeof(Word) - right);
}

template <class Word, int N> INLINE void shift_in(Word (&queue)[N], Word last) {
#pragma unroll
    for (int i = 1; i < N; i++) queue[i - 1] = queue[i];
    queue[N - 1] = last;
}

INLINE void compress(u32 (&state)[5], u32 (&w)[16]) {
    u32 a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
#pragma unroll 1
    for (int round = 0; round < 80; round++) {
        u32 mixed = round < 20   ? ((b & c) | (~b & d)) + 0x5a827999
                    : round < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                    : round < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
                                 : (b ^ c ^ d) + 0xca62c1d6;
        u32 next = rotate(a, 27) + mixed + e + w[0];
        e = d, d = c, c = rotate(b, 2), b = a, a = next;
        shift_in(w, rotate(w[13] ^ w[8] ^ w[2] ^ w[0], 31));
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e;
}

template <class Word> INLINE Word big_sigma(Word x, int i, int j, int k) {
    return rotate(x, i) ^ rotate(x, j) ^ rotate(x, k);
}

template <class Word> INLINE Word small_sigma(Word x, int i, int j, int k) {
    return rotate(x, i) ^ rotate(x, j) ^ x >> k;
}

template <class Word> INLINE void compress(Word (&state)[8], Word (&w)[16]) {
    constexpr bool wide = sizeof(Word) == 8;
    Word a = state[0], b = state[1], c = state[2], d = state[3];
    Word e = state[4], f = state[5], g = state[6], h = state[7];
#pragma unroll 2
    for (int round = 0; round < (wide ? 80 : 64); round++) {
        Word first = h + (wide ? big_sigma(e, 14, 18, 41) : big_sigma(e, 6, 11, 25)) +
                     ((e & f) ^ (~e & g)) + (Word)(ROUND_CONSTANTS[round] >> (wide ? 0 : 32)) +
                     w[0];
        Word second = (wide ? big_sigma(a, 28, 34, 39) : big_sigma(a, 2, 13, 22)) +
                      ((a & b) ^ (a & c) ^ (b & c));
        h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
        shift_in(
            w, w[0] + (wide ? small_sigma(w[1], 1, 8, 7) : small_sigma(w[1], 7, 18, 3)) + w[9] +
                   (wide ? small_sigma(w[14], 19, 61, 6) : small_sigma(w[14], 17, 19, 10))
        );
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

// Pads and absorbs a message of under 512 MB, and writes out the whole state.
template <class Word, int N>
INLINE void absorb(Word (&state)[N], const u8 *message, u32 length, u8 *out) {
    constexpr u32 size = sizeof(Word), block = 16 * size;
    u32 padded = (length + 2 * size + block) / block * block;
    Word w[16] = {};
#pragma unroll 1
    for (u32 at = 0; at < padded;) {
        Word word = 0;
#pragma unroll
        for (u32 i = 0; i < size; i++, at++)
            word = word << 8 | (at < length ? message[at] : at == length ? 0x80 : 0);
        shift_in(w, at == padded ? (Word)(8 * length) : word);
        if (at % block == 0) compress(state, w);
    }
#pragma unroll
    for (u32 i = 0; i < N * size; i++) out[i] = state[i / size] >> 8 * (size - 1 - i % size);
}

constexpr int MAX_DIGEST_BYTES = 64;

// `out` has room for MAX_DIGEST_BYTES, and begins with the digest afterwards.
static __device__ __noinline__ void digest(Hash hash, const u8 *message, u32 length, u8 *out) {
    if (hash == SHA1) {
        u32 state[5] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0};
        absorb(state, message, length, out);
    } else if (hash == SHA224 || hash == SHA256) {
        u32 state[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            state[i] = hash == SHA256 ? FIRST_STATES[i] >> 32 : FIRST_STATES[8 + i];
        absorb(state, message, length, out);
    } else {
        u64 state[8];
#pragma unroll
        for (int i = 0; i < 8; i++) state[i] = FIRST_STATES[hash == SHA512 ? i : 8 + i];
        absorb(state, message, length, out);
    }
}

// Fills a number with SHA-512(seed, index, counter), for counter = 0, 1 and so on. The seed is four
// words and the others one each. Unlike `digest`, this leaves nothing in local memory.
INLINE void draw(Number out, const u64 *seed, u32 index) {
#pragma unroll 1
    for (u32 counter = 0; counter < WORDS / 16; counter++) {
        u64 state[8], w[16] = {seed[0], seed[1], seed[2], seed[3], index, counter, 1ull << 63};
        w[15] = 6 * 64;
#pragma unroll
        for (int i = 0; i < 8; i++) state[i] = FIRST_STATES[i];
        compress(state, w);
#pragma unroll
        for (int i = 0; i < 16; i++) out[16 * counter + i] = state[i / 2] >> 32 * (i % 2);
    }
}

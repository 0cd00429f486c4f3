// Montgomery exponentiation modulo a secret prime, where nearly all the time goes.
//
// Limbs have 28 bits, so a 64-bit column takes all its products with no carry, and each product is
// one multiply-add instruction. Values stay below 2p, and as 4p < S none needs a final subtraction.
// No branch and no address depends on the prime, the exponent or the base.
#pragma once
#include "layout.h"

constexpr u32 LIMB_MASK = (1u << LIMB_BITS) - 1;
constexpr bool RELOAD_P = LIMBS > 55;   // the registers hold an operand and the columns, but not p
constexpr int BAND = (LIMBS + 9) / 10;  // the rows of a square that share one loop

static_assert(2 * LIMBS < 1 << (64 - 2 * LIMB_BITS), "a column would overflow");
static_assert(LIMB_BITS % WINDOW_BITS == 0, "a window would straddle two limbs");

typedef u32 Limbs[LIMBS];
typedef u64 Columns[LIMBS];

// Adds digit * a, and the multiple of p that clears the lowest column, then drops that column.
// Of `a`, limbs below FROM are left out, and limbs from TO on count twice.
template <int FROM, int TO>
INLINE void row(Columns &t, const Limbs &a, u32 digit, const Prime &prime) {
    InOrder p = {prime.p};
    u64 lowest = FROM == 0 ? multiply_add(a[0], digit, t[0]) : t[0];
    u32 m = (u32)lowest * prime.inverse & LIMB_MASK;
    u64 carry = multiply_add(p[0], m, lowest) >> LIMB_BITS;
#pragma unroll
    for (int j = 1; j < LIMBS; j++) {
        u64 column = j < FROM ? t[j] : multiply_add(a[j], j < TO ? digit : 2 * digit, t[j]);
        t[j - 1] = multiply_add(p[j], m, column);
    }
    t[0] += carry, t[LIMBS - 1] = 0;
}

INLINE const Prime &in_row(const Prime &prime, int i) {
    return RELOAD_P ? *unhoisted(&prime, i) : prime;
}

INLINE void carry_out(Limbs &out, const Columns &t) {
    u64 sum = 0;
#pragma unroll
    for (int j = 0; j < LIMBS; j++) {
        sum = (sum >> LIMB_BITS) + t[j];
        out[j] = (u32)sum & LIMB_MASK;
    }
}

// Registers cannot be indexed, so a product's second operand is read from memory.
INLINE void store(Number digits, const Limbs &a) {
#pragma unroll
    for (int j = 0; j < LIMBS; j++) digits[j] = a[j];
}

// a = a digits / 2^(28 ROWS) mod p.
template <int ROWS = LIMBS, class Digits>
INLINE void multiply(Limbs &a, Digits digits, const Prime &prime) {
    Columns t = {};
    // Unrolling the loop saves moves between registers, and uses a few more registers.
#pragma unroll(ROWS <= 55 ? 2 : 1)
    for (int i = 0; i < ROWS; i++) row<0, LIMBS>(t, a, digits[i], in_row(prime, i));
    carry_out(a, t);
}

// A band of rows skips the limbs of earlier bands, which have counted those products twice. That
// saves nearly as much as a square unrolled in full, in code that fits the instruction cache.
template <int FROM>
INLINE void bands(Columns &t, const Limbs &a, Number digits, const Prime &prime) {
    constexpr int TO = FROM + BAND < LIMBS ? FROM + BAND : LIMBS;
#pragma unroll 1
    for (int i = FROM; i < TO; i++) row<FROM, TO>(t, a, digits[i], in_row(prime, i));
    if constexpr (TO < LIMBS) bands<TO>(t, a, digits, prime);
}

// a = a a / S mod p.
INLINE void square(Limbs &a, Number digits, const Prime &prime) {
    Columns t = {};
    store(digits, a);
    bands<0>(t, a, digits, prime);
    carry_out(a, t);
}

// A number of 32-bit words, read as limbs.
struct AsLimbs {
    Number words;
    __device__ u32 operator[](int limb) const {
        int word = limb * LIMB_BITS / 32;
        u64 low = word < WORDS ? words[word] : 0, high = word + 1 < WORDS ? words[word + 1] : 0;
        return (high << 32 | low) >> (limb * LIMB_BITS % 32) & LIMB_MASK;
    }
};

INLINE void to_words(Number out, const Limbs &a) {
#pragma unroll
    for (int word = 0; word < WORDS; word++) {
        int limb = 32 * word / LIMB_BITS;
        u64 low = limb < LIMBS ? a[limb] : 0, high = limb + 1 < LIMBS ? a[limb + 1] : 0;
        out[word] = (high << LIMB_BITS | low) >> (32 * word % LIMB_BITS);
    }
}

INLINE void load(Limbs &a, const u32 *limbs) {
#pragma unroll
    for (int j = 0; j < LIMBS; j++) a[j] = limbs[j];
}

INLINE void keep(Powers &powers, int power, const Limbs &a) {
#pragma unroll
    for (int q = 0; q < QUADS; q++) {
        Quad quad;
#pragma unroll
        for (int j = 0; j < 4; j++) quad.limb[j] = 4 * q + j < LIMBS ? a[4 * q + j] : 0;
        powers[power][q][threadIdx.x] = quad;
    }
}

// a = the power that this window of the exponent names. Every power is read.
INLINE void look_up(Limbs &a, const Powers &powers, int window, const Prime &prime) {
    int bit = window * WINDOW_BITS;
    u32 wanted = prime.exponent[bit / LIMB_BITS] >> (bit % LIMB_BITS) & ((1 << WINDOW_BITS) - 1);
#pragma unroll
    for (int j = 0; j < LIMBS; j++) a[j] = 0;
#pragma unroll(RELOAD_P ? 1 : 2)
    for (u32 power = 0; power < 1 << WINDOW_BITS; power++) {
        u32 mask = mask_if_zero(opaque(power) ^ wanted);
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            Quad quad = powers[power][q][threadIdx.x];
#pragma unroll
            for (int j = 0; j < 4; j++)
                if (4 * q + j < LIMBS) a[4 * q + j] |= quad.limb[j] & mask;
        }
    }
}

// out = base^exponent S mod p, and is below 2p. `base` is below S^2; `digits` is scratch.
INLINE void exponentiate(
    Number out, Number base, const Prime &prime, int windows, Powers &powers, Number digits
) {
    Limbs a;
    load(a, prime.s_cubed);
    multiply<2 * LIMBS>(a, AsLimbs{base}, prime);
    store(digits, a);

    load(a, prime.one);
    keep(powers, 0, a);
#pragma unroll 1
    for (int power = 1; power < 1 << WINDOW_BITS; power++) {
        multiply(a, digits, prime);
        keep(powers, power, a);
    }

    look_up(a, powers, windows - 1, prime);
#pragma unroll 1
    for (int window = windows - 2; window >= 0; window--) {
#pragma unroll 1
        for (int bit = 0; bit < WINDOW_BITS; bit++) square(a, digits, prime);
        store(digits, a);
        look_up(a, powers, window, prime);
        multiply(a, digits, prime);
    }
    to_words(out, a);
}

// What the host and the kernels share. _layout.py writes these structures, and defines:
//   WORDS    32-bit words in the modulus
//   LIMBS    28-bit limbs that hold either prime, with two bits to spare
//   THREADS  threads in a block
// It also defines the size that it expects of each structure, which the compiler checks.
#pragma once

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE static __device__ __forceinline__

constexpr int BYTES = 4 * WORDS;
constexpr int LIMB_BITS = 28;
constexpr int QUADS = (LIMBS + 3) / 4;
constexpr int WINDOW_BITS = 4;

// Four words, which one instruction can load.
struct alignas(16) Quad {
    u32 limb[4];
};

// Numbers are little-endian. R is 2^(32 WORDS), and S is 2^(28 LIMBS).
struct alignas(16) PublicKey {
    Quad n[WORDS / 4];
    u32 r_squared[WORDS];  // mod n
    u32 exponent[WORDS];   // e - 1
    u32 exponent_bits;
    u32 inverse;  // -1/n mod 2^32
    u32 windows;  // in the longer prime
};

struct alignas(16) Prime {
    Quad p[QUADS];
    u32 one[4 * QUADS];       // S mod p
    u32 s_cubed[4 * QUADS];   // mod p
    u32 exponent[4 * QUADS];  // (d - 1) mod (p - 1)
    u32 coefficient[WORDS];   // R^2/S mod p, and 0 mod the other prime
    u32 inverse;              // -1/p mod 2^28
};

enum Hash : u32 { SHA1, SHA224, SHA256, SHA384, SHA512 };

// In memory it is followed by count + 1 offsets, then count salts, then the messages.
struct Request {
    u32 count;
    u32 tag;  // marks a good result; each batch has a new tag, so a stale result cannot pass
    Hash hash;
    u32 digest_bytes;
    u32 prehashed;
    u32 pss;
    u32 salt_bytes;
    u32 prefix_bytes;
    u8 prefix[32];  // DigestInfo, up to the digest
};

// One thread's big number. A block's numbers are interleaved, so a warp's accesses are adjacent.
struct Number {
    u32 *first;
    __device__ u32 &operator[](int word) const { return first[word * THREADS]; }
};

struct Numbers {
    u32 words[WORDS * THREADS];
    __device__ Number mine() { return {words + threadIdx.x}; }
};

typedef Quad Powers[1 << WINDOW_BITS][QUADS][THREADS];

// A block's intermediate values. They are kept out of local memory so that the host can zero them.
struct Work {
    Numbers encoded, unblinder, value, halves[2];
    Powers powers[2];
};

static_assert(sizeof(PublicKey) == PUBLIC_KEY_BYTES && sizeof(Prime) == PRIME_BYTES, "");
static_assert(sizeof(Request) == REQUEST_BYTES && sizeof(Work) == WORK_BYTES, "");

// Hides where a value comes from. The compiler might turn the use of a mask back into a branch.
INLINE u32 opaque(u32 value) {
    asm volatile("" : "+r"(value));
    return value;
}

// All ones if `value` is 0, else 0.
INLINE u32 mask_if_zero(u32 value) { return opaque((u32)(((u64)value - 1) >> 32)); }

// Returns the same address, plus an offset that is always 0 but that the compiler cannot predict.
// That keeps it from hoisting loads out of a loop, which would overflow the registers.
template <class T> INLINE T *unhoisted(T *place, u32 i) { return place + i * blockIdx.z; }

// Limb j of a number in quads, for j = 0, 1 and so on in an unrolled loop.
struct InOrder {
    const Quad *quads;
    Quad loaded;
    __device__ __forceinline__ u32 operator[](int j) {
        if (j % 4 == 0) loaded = quads[j / 4];
        return loaded.limb[j % 4];
    }
};

// a b + c, in one instruction. If the compiler saw that `a` is the same throughout a loop, it
// would widen it beforehand and multiply 64 bits by 64.
INLINE u64 multiply_add(u32 a, u32 b, u64 c) { return (u64)opaque(a) * b + c; }

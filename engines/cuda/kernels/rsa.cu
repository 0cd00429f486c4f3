// The kernels. A thread works on one message, and never waits for or reads from another.
//
// To sign m: encode, blind, halves, combine, encode again, release. With r random,
//     u = m r^(e-1),   x = u r,   signature = x^(d-1) u = m^d  (mod n)
// so the primes only ever meet x, and a fresh r for each signature costs no inversion.
#include "modulus.h"
#include "padding.h"
#include "prime.h"

// Names end in the shape, as in halves_64_37, to tell the builds apart in a profile.
#define JOIN(name, words, limbs) name##_##words##_##limbs
#define NAMED(name, words, limbs) JOIN(name, words, limbs)

// How many blocks should share a multiprocessor: three leave a thread 168 registers, and two 255.
constexpr int BLOCKS = LIMBS <= 37 ? 3 : 2;

constexpr int SCRUBBED_BYTES = 512;

// All take the same arguments. `output` gets count results of BYTES, then count verdicts.
#define KERNEL(name)                                                                         \
    extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) NAMED(name, WORDS, LIMBS)( \
        const PublicKey *key, const Request *request, const Prime *primes, const u64 *seed,  \
        Work *works, u32 *output                                                             \
    )

INLINE u32 position() { return blockIdx.x * THREADS + threadIdx.x; }

INLINE const u32 *offsets(const Request *request) { return (const u32 *)(request + 1); }

INLINE const u8 *salt(const Request *request, u32 index) {
    return (const u8 *)(offsets(request) + request->count + 1) + index * request->salt_bytes;
}

INLINE const u8 *message(const Request *request, u32 index) {
    return salt(request, request->count) + offsets(request)[index];
}

INLINE void read_big_endian(Number out, const u8 *bytes) {
#pragma unroll 1
    for (int word = WORDS - 1; word >= 0; word--, bytes += 4)
        out[word] = (u32)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

// Writes the value and the request's tag if `mask` is all ones, and zeros if it is 0.
INLINE void write_result(u32 *output, const Request *request, Number value, u32 mask) {
#pragma unroll 4
    for (int word = 0; word < WORDS; word++) {
        u32 x = value[WORDS - 1 - word] & mask;
        output[position() * WORDS + word] =
            x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24;
    }
    output[request->count * WORDS + position()] = request->tag & mask;
}

KERNEL(encode) {
    u32 index = position();
    if (index >= request->count) return;
    u8 hashed[MAX_DIGEST_BYTES], block[BYTES + 8];
    u32 length = offsets(request)[index + 1] - offsets(request)[index];
    if (request->prehashed) copy(hashed, message(request, index), request->digest_bytes);
    else digest(request->hash, message(request, index), length, hashed);
    if (request->pss) pad_pss(block, hashed, salt(request, index), *request);
    else pad_pkcs1(block, hashed, *request);
    read_big_endian(works[blockIdx.x].encoded.mine(), block);
}

KERNEL(blind) {
    if (position() >= request->count) return;
    Work &work = works[blockIdx.x];
    Number u = work.unblinder.mine(), r = work.value.mine();
    draw(r, seed, position());   // taken to be in Montgomery form already
    r[WORDS - 1] &= 0x7fffffff;  // below n
    raise(u, r, *key);
    multiply(u, u, work.encoded.mine(), *key);
    multiply(r, r, u, *key);
}

// The grid has two rows, one for each prime.
KERNEL(halves) {
    __shared__ u32 shared[LIMBS * THREADS];
    if (position() >= request->count) return;
    Work &work = works[blockIdx.x];
    Number out = work.halves[blockIdx.y].mine(), digits = {shared + threadIdx.x};
    exponentiate(
        out, work.value.mine(), primes[blockIdx.y], key->windows, work.powers[blockIdx.y], digits
    );
    for (int j = 0; j < LIMBS; j++) *(volatile u32 *)&digits[j] = 0;
}

KERNEL(combine) {
    if (position() >= request->count) return;
    Work &work = works[blockIdx.x];
#pragma unroll 1
    for (int i = 0; i < 2; i++)
        multiply(work.halves[i].mine(), work.halves[i].mine(), primes[i].coefficient, *key);
    Number value = work.value.mine();
    add(value, work.halves[0].mine(), work.halves[1].mine(), *key);
    multiply(value, value, work.unblinder.mine(), *key);
}

// A signature with one wrong half reveals the primes, so a wrong one never leaves the device.
KERNEL(release) {
    if (position() >= request->count) return;
    Work &work = works[blockIdx.x];
    Number recovered = work.halves[0].mine(), encoded = work.encoded.mine();
    public_operation(recovered, work.value.mine(), work.halves[1].mine(), *key);
    u32 difference = 1 ^ below_n(work.value.mine(), *key);
#pragma unroll 4
    for (int word = 0; word < WORDS; word++) difference |= recovered[word] ^ encoded[word];
    write_result(output, request, work.value.mine(), mask_if_zero(difference));
}

// For verifying: each message is a signature, and its result is the block that was signed.
KERNEL(recover) {
    if (position() >= request->count) return;
    Work &work = works[blockIdx.x];
    read_big_endian(work.value.mine(), message(request, position()));
    public_operation(work.encoded.mine(), work.value.mine(), work.unblinder.mine(), *key);
    write_result(output, request, work.encoded.mine(), ~0u);
}

// The compiler may spill registers into local memory, which only a thread in the same place on the
// chip can reach. A grid many times the size of the chip overwrites it.
KERNEL(scrub) {
    [[maybe_unused]] volatile u32 local[SCRUBBED_BYTES / 4];
#pragma unroll 1
    for (int word = 0; word < SCRUBBED_BYTES / 4; word++) local[word] = 0;
}

// Lets a C++ compiler take the kernels as they are. Threads run one after another, which is enough
// because none waits for another. This is for tests, and is never the engine.

#define __global__
#define __device__
#define __constant__
#define __shared__ static thread_local
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)

struct Index {
    unsigned x, y, z;
};
static thread_local Index threadIdx, blockIdx;

#include "ceiling.cu"
#include "rsa.cu"

typedef void (*Kernel)(void *, void *, void *, void *, void *, void *);

extern "C" void run_grid(
    Kernel kernel, unsigned blocks, unsigned rows, unsigned threads, void **p
) {
    for (blockIdx.y = 0; blockIdx.y < rows; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
            for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
                kernel(p[0], p[1], p[2], p[3], p[4], p[5]);
    threadIdx = blockIdx = {};
}

static u32 digits[LIMBS * THREADS];

// The parts, for test_arithmetic.py. A Number's words are THREADS apart.
extern "C" {
void test_prime_multiply(Limbs &a, const Limbs &b, const Prime &prime) { multiply(a, b, prime); }

void test_prime_square(Limbs &a, const Prime &prime) { square(a, {digits}, prime); }

void test_exponentiate(u32 *out, u32 *base, const Prime &prime, int windows) {
    static Powers powers;
    exponentiate({out}, {base}, prime, windows, powers, {digits});
}

void test_multiply(u32 *out, u32 *a, u32 *b, const PublicKey &key) {
    multiply(Number{out}, Number{a}, Number{b}, key);
}

void test_add(u32 *out, u32 *a, u32 *b, const PublicKey &key) { add({out}, {a}, {b}, key); }

void test_public_operation(u32 *out, u32 *value, u32 *scratch, const PublicKey &key) {
    public_operation({out}, {value}, {scratch}, key);
}

void test_digest(u8 *out, Hash hash, const u8 *message, u32 length) {
    digest(hash, message, length, out);
}

void test_draw(u32 *out, const u64 *seed, u32 index) { draw({out}, seed, index); }
}

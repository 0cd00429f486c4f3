// A stand-in for Intel's crypto_mb on any CPU: the same results, one lane at a time, by OpenSSL.
//
// It is compiled against Intel's headers. It accepts all that the real library is known to accept
// wrongly, refuses what that refuses, and leaves a secret in the scratch memory as that does.
#define BN_OPENSSL_DISABLE
#include <crypto_mb/cpu_features.h>
#include <crypto_mb/ec_nistp256.h>
#include <crypto_mb/ec_nistp384.h>
#include <crypto_mb/ec_nistp521.h>
#include <crypto_mb/ed25519.h>
#include <crypto_mb/rsa.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/obj_mac.h>
#include <string.h>

enum { OK, BAD_VALUE, NULL_POINTER, BAD_SIGNATURE = 8, UNUSED = 0xb, SCRATCH_BYTES = 4096 };

// Settings for the tests.
int64u stand_in_features = MBX_AVX512_GENERAL_ISA;
int stand_in_faulty_lane = -1;  // in this lane, RSA's half for p gets a wrong bit

int64u mbx_get_cpu_features(void) { return stand_in_features; }

int mbx_is_crypto_mb_applicable(int64u features) {
    return (features & MBX_AVX512_GENERAL_ISA) == MBX_AVX512_GENERAL_ISA ||
           (features & mbcpCPUID_AVXIFMA);
}

// Evaluates a lane's status for each lane `i`, with a context `c` for its numbers.
#define EACH_LANE(lane_status)                                                \
    mbx_status status = 0;                                                    \
    BN_CTX *c = BN_CTX_new();                                                 \
    BN_CTX_start(c);                                                          \
    for (int i = 0; i < 8; i++) status |= (mbx_status)(lane_status) << 4 * i; \
    BN_CTX_free(c);                                                           \
    return status

static BIGNUM *from_bytes(const int8u *bytes, int bits, BN_CTX *c) {
    return BN_bin2bn(bytes, (bits + 7) / 8, BN_CTX_get(c));
}

static BIGNUM *from_words(const int64u *words, int bits, BN_CTX *c) {
    return BN_lebin2bn((const int8u *)words, (bits + 63) / 64 * 8, BN_CTX_get(c));
}

static int in_range(const BIGNUM *number, const BIGNUM *limit) {
    return !BN_is_zero(number) && BN_cmp(number, limit) < 0;
}

// RSA

static int known_size(int bits) { return bits >= 1024 && bits <= 4096 && bits % 1024 == 0; }

const mbx_RSA_Method *mbx_RSA_private_crt_Method(int bits) {
    return known_size(bits) ? (const mbx_RSA_Method *)"method" : NULL;
}

int mbx_RSA_Method_BufSize(const mbx_RSA_Method *method) { return method ? SCRATCH_BYTES : 0; }

// An input of n or more is accepted.
static int rsa_public(const int8u *from, int8u *to, const int64u *n, int bits, BN_CTX *c) {
    if (!known_size(bits)) return BAD_VALUE;
    if (!from || !to || !n) return NULL_POINTER;
    BIGNUM *x = from_bytes(from, bits, c), *e = BN_CTX_get(c);
    BN_set_word(e, 65537);
    BN_mod_exp(x, x, e, from_words(n, bits, c), c);
    BN_bn2binpad(x, to, bits / 8);
    return OK;
}

mbx_status mbx_rsa_public_mb8(
    const int8u *const from[8], int8u *const to[8], const int64u *const n[8], int bits,
    const mbx_RSA_Method *method, int8u *scratch
) {
    EACH_LANE(rsa_public(from[i], to[i], n[i], bits, c));
}

// Only half the modulus's length is read of each number, so a longer prime gives a wrong result.
static int rsa_private(
    const int8u *from, int8u *to, const int64u *key[5], int bits, int faulty, int8u *scratch,
    BN_CTX *c
) {
    if (!known_size(bits)) return BAD_VALUE;
    if (!from || !to || !key[0] || !key[1] || !key[2] || !key[3] || !key[4]) return NULL_POINTER;
    BIGNUM *p = from_words(key[0], bits / 2, c), *q = from_words(key[1], bits / 2, c);
    BIGNUM *x = from_bytes(from, bits, c), *xp = BN_CTX_get(c), *xq = BN_CTX_get(c);
    BN_mod_exp(xp, x, from_words(key[2], bits / 2, c), p, c);
    BN_mod_exp(xq, x, from_words(key[3], bits / 2, c), q, c);
    if (faulty) BN_add_word(xp, 1);
    if (scratch) BN_bn2binpad(xq, scratch, SCRATCH_BYTES);
    BN_mod_sub(x, xp, xq, p, c);
    BN_mod_mul(x, x, from_words(key[4], bits / 2, c), p, c);
    BN_mul(x, x, q, c);
    BN_add(x, x, xq);
    BN_bn2binpad(x, to, bits / 8);
    return OK;
}

mbx_status mbx_rsa_private_crt_mb8(
    const int8u *const from[8], int8u *const to[8], const int64u *const p[8],
    const int64u *const q[8], const int64u *const dp[8], const int64u *const dq[8],
    const int64u *const iq[8], int bits, const mbx_RSA_Method *method, int8u *scratch
) {
    EACH_LANE(rsa_private(
        from[i], to[i], (const int64u *[]){p[i], q[i], dp[i], dq[i], iq[i]}, bits,
        i == stand_in_faulty_lane, scratch, c
    ));
}

// ECDSA

// x = the x coordinate of a G + b Q, modulo the order. Returns 0 for the point at infinity.
static int x_of(
    BIGNUM *x, const EC_GROUP *curve, const BIGNUM *a, const EC_POINT *q, const BIGNUM *b, BN_CTX *c
) {
    EC_POINT *sum = EC_POINT_new(curve);
    int finite = EC_POINT_mul(curve, sum, a, q, b, c) && !EC_POINT_is_at_infinity(curve, sum) &&
                 EC_POINT_get_affine_coordinates(curve, sum, x, NULL, c);
    EC_POINT_free(sum);
    return finite && BN_mod(x, x, EC_GROUP_get0_order(curve), c);
}

// A nonce of the order or more is accepted.
static int ecdsa_sign(
    const EC_GROUP *curve, int8u *r_out, int8u *s_out, const int8u *digest, const int64u *nonce,
    const int64u *key, BN_CTX *c
) {
    if (!r_out || !s_out || !digest || !nonce || !key) return UNUSED;
    int bits = EC_GROUP_get_degree(curve), size = (bits + 7) / 8;
    const BIGNUM *n = EC_GROUP_get0_order(curve);
    BIGNUM *e = from_bytes(digest, bits, c), *k = from_words(nonce, bits, c);
    BIGNUM *d = from_words(key, bits, c), *r = BN_CTX_get(c), *s = BN_CTX_get(c);
    if (!in_range(e, n) || BN_is_zero(k) || BN_is_zero(d)) return BAD_VALUE;
    if (!x_of(r, curve, k, NULL, NULL, c)) return BAD_SIGNATURE;
    BN_mod_mul(s, r, d, n, c);
    BN_mod_add(s, s, e, n, c);
    BN_mod_mul(s, s, BN_mod_inverse(k, k, n, c), n, c);
    BN_bn2binpad(r, r_out, size);
    BN_bn2binpad(s, s_out, size);
    return BN_is_zero(r) || BN_is_zero(s) ? BAD_SIGNATURE : OK;
}

static int ecdsa_verify(
    const EC_GROUP *curve, const int8u *r_in, const int8u *s_in, const int8u *digest,
    const int64u *x_in, const int64u *y_in, BN_CTX *c
) {
    if (!r_in || !s_in || !digest || !x_in || !y_in) return UNUSED;
    int bits = EC_GROUP_get_degree(curve);
    const BIGNUM *n = EC_GROUP_get0_order(curve), *p = EC_GROUP_get0_field(curve);
    BIGNUM *r = from_bytes(r_in, bits, c), *s = from_bytes(s_in, bits, c);
    BIGNUM *e = from_bytes(digest, bits, c), *x = from_words(x_in, bits, c);
    BIGNUM *y = from_words(y_in, bits, c);
    if (!in_range(e, n) || !in_range(r, n) || !in_range(s, n)) return BAD_VALUE;
    if (!in_range(x, p) || !in_range(y, p)) return BAD_VALUE;
    BN_mod_inverse(s, s, n, c);
    BN_mod_mul(e, e, s, n, c);
    BN_mod_mul(s, r, s, n, c);
    EC_POINT *q = EC_POINT_new(curve);
    int valid = EC_POINT_set_affine_coordinates(curve, q, x, y, c) && x_of(x, curve, e, q, s, c) &&
                !BN_cmp(x, r);
    EC_POINT_free(q);
    return valid ? OK : BAD_SIGNATURE;
}

// Projective coordinates, which the engine does not use, are refused.
#define CURVE(name, id)                                                                          \
    static EC_GROUP *name;                                                                       \
    __attribute__((constructor)) static void make_##name(void) {                                 \
        name = EC_GROUP_new_by_curve_name(id);                                                   \
    }                                                                                            \
    mbx_status mbx_##name##_ecdsa_sign_mb8(                                                      \
        int8u *r[8], int8u *s[8], const int8u *const digest[8], const int64u *const nonce[8],    \
        const int64u *const key[8], int8u *scratch                                               \
    ) {                                                                                          \
        EACH_LANE(ecdsa_sign(name, r[i], s[i], digest[i], nonce[i], key[i], c));                 \
    }                                                                                            \
    mbx_status mbx_##name##_ecdsa_verify_mb8(                                                    \
        const int8u *const r[8], const int8u *const s[8], const int8u *const digest[8],          \
        const int64u *const x[8], const int64u *const y[8], const int64u *const z[8],            \
        int8u *scratch                                                                           \
    ) {                                                                                          \
        EACH_LANE(z ? BAD_VALUE : ecdsa_verify(name, r[i], s[i], digest[i], x[i], y[i], c));     \
    }

CURVE(nistp256, NID_X9_62_prime256v1)
CURVE(nistp384, NID_secp384r1)
CURVE(nistp521, NID_secp521r1)

// Ed25519

// The real library would sign with a wrong public key. OpenSSL cannot, so that is refused here.
static int eddsa_sign(
    void *r, void *s, const int8u *message, int32u length, const void *seed, const void *public
) {
    if (!r || !s || !message || !seed || !public) return NULL_POINTER;
    int8u signature[64], derived[32];
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, 32);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    EVP_PKEY_get_raw_public_key(key, derived, &(size_t){32});
    EVP_DigestSignInit(context, NULL, NULL, NULL, key);
    EVP_DigestSign(context, signature, &(size_t){64}, message, length);
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    memcpy(r, signature, 32);
    memcpy(s, signature + 32, 32);
    return memcmp(derived, public, 32) ? BAD_VALUE : OK;
}

mbx_status mbx_ed25519_sign_mb8(
    ed25519_sign_component *r[8], ed25519_sign_component *s[8], const int8u *const message[8],
    const int32u length[8], const ed25519_private_key *const seed[8],
    const ed25519_public_key *const public[8]
) {
    EACH_LANE(eddsa_sign(r[i], s[i], message[i], length[i], seed[i], public[i]));
}

// S is taken modulo the order, so S plus the order is accepted.
static int eddsa_verify(
    const void *r, const void *s, const int8u *message, int32u length, const void *public, BN_CTX *c
) {
    if (!r || !s || !message || !public) return NULL_POINTER;
    int8u signature[64];
    BIGNUM *reduced = from_words(s, 256, c), *order = BN_CTX_get(c);
    BN_hex2bn(&order, "1000000000000000000000000000000014DEF9DEA2F79CD65812631A5CF5D3ED");
    BN_mod(reduced, reduced, order, c);
    memcpy(signature, r, 32);
    BN_bn2lebinpad(reduced, signature + 32, 32);
    EVP_PKEY *key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, public, 32);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    EVP_DigestVerifyInit(context, NULL, NULL, NULL, key);
    int valid = EVP_DigestVerify(context, signature, 64, message, length) == 1;
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    return valid ? OK : BAD_SIGNATURE;
}

mbx_status mbx_ed25519_verify_mb8(
    const ed25519_sign_component *const r[8], const ed25519_sign_component *const s[8],
    const int8u *const message[8], const int32u length[8], const ed25519_public_key *const public[8]
) {
    EACH_LANE(eddsa_verify(r[i], s[i], message[i], length[i], public[i], c));
}

// RFC 8017's encodings for signatures, into BYTES bytes. Nothing here is secret.
#pragma once
#include "sha.h"

INLINE void copy(u8 *to, const u8 *from, u32 length) {
#pragma unroll 1
    for (u32 i = 0; i < length; i++) to[i] = from[i];
}

INLINE void fill(u8 *to, u8 value, u32 length) {
#pragma unroll 1
    for (u32 i = 0; i < length; i++) to[i] = value;
}

INLINE void pad_pkcs1(u8 *block, const u8 *hashed, const Request &request) {
    u32 info = BYTES - request.digest_bytes - request.prefix_bytes;
    fill(block, 0xff, info);
    block[0] = 0, block[1] = 1, block[info - 1] = 0;
    copy(block + info, request.prefix, request.prefix_bytes);
    copy(block + BYTES - request.digest_bytes, hashed, request.digest_bytes);
}

// `block` has 8 bytes to spare, because it first holds the text whose digest seeds the mask.
INLINE void pad_pss(u8 *block, const u8 *hashed, const u8 *salt, const Request &request) {
    u32 size = request.digest_bytes, salt_bytes = request.salt_bytes, masked = BYTES - size - 1;
    u8 seed[MAX_DIGEST_BYTES + 4], mask[MAX_DIGEST_BYTES];
    fill(block, 0, 8);
    copy(block + 8, hashed, size);
    copy(block + 8 + size, salt, salt_bytes);
    digest(request.hash, block, 8 + size + salt_bytes, seed);

    fill(block, 0, masked);
    block[masked - salt_bytes - 1] = 1;
    copy(block + masked - salt_bytes, salt, salt_bytes);
    copy(block + masked, seed, size);
    block[BYTES - 1] = 0xbc;

    fill(seed + size, 0, 4);
    for (u32 at = 0; at < masked; seed[size + 3]++) {
        digest(request.hash, seed, size + 4, mask);
#pragma unroll 1
        for (u32 i = 0; i < size && at < masked; i++) block[at++] ^= mask[i];
    }
    block[0] &= 0x7f;
}

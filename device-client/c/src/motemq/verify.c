/* Checking a transfer's hash with the PSA Crypto API. */
#include "internal.h"

#ifdef MOTEMQ_PSA

#include <psa/crypto.h>

bool motemq_verify(const motemq_progress *progress,
                   bool (*read)(void *context, uint32_t offset, uint8_t *room, size_t len),
                   void *context) {
    psa_hash_operation_t hash = psa_hash_operation_init();
    bool is_good = progress->received == progress->total && psa_crypto_init() == PSA_SUCCESS &&
                   psa_hash_setup(&hash, PSA_ALG_SHA_256) == PSA_SUCCESS;
    uint8_t block[64];
    for (uint32_t left = progress->total; is_good && left > 0;) {
        size_t len = left < sizeof block ? (size_t)left : sizeof block;
        is_good = read(context, progress->total - left, block, len) &&
                  psa_hash_update(&hash, block, len) == PSA_SUCCESS;
        left -= (uint32_t)len;
    }
    is_good =
        is_good && psa_hash_verify(&hash, progress->hash, sizeof progress->hash) == PSA_SUCCESS;
    psa_hash_abort(&hash);
    return is_good;
}

#endif

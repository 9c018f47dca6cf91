/* Noise_NNpsk0_25519_ChaChaPoly_SHA256 on the PSA Crypto API, in the steps that docs/protocol.md
 * gives under "Encryption". It uses only one-shot AEAD calls, since Mbed TLS 2.28 has no others. */
#include "internal.h"

#ifdef MOTEMQ_PSA

#include <psa/crypto.h>
#include <string.h>

#define HMAC PSA_ALG_HMAC(PSA_ALG_SHA_256)
#define AEAD PSA_ALG_CHACHA20_POLY1305

enum { NONCE = 12 };

/* After a failed step the later ones run on, with useless values, and `failed` is checked once. */
typedef struct {
    uint8_t ck[MMQ_KEY], h[MMQ_KEY], k[MMQ_KEY];
    bool failed;
} noise;

/* Keys are imported for one call, since a saved state needs their bytes. A failure gives the null
 * key, which every later call refuses. */
static psa_key_id_t import(psa_key_type_t type, psa_algorithm_t algorithm, psa_key_usage_t usage,
                           const uint8_t *bytes) {
    psa_key_attributes_t attributes = psa_key_attributes_init();
    psa_set_key_type(&attributes, type);
    psa_set_key_algorithm(&attributes, algorithm);
    psa_set_key_usage_flags(&attributes, usage);
    psa_key_id_t key = 0;
    if (psa_crypto_init() != PSA_SUCCESS) return 0;
    return psa_import_key(&attributes, bytes, MMQ_KEY, &key) == PSA_SUCCESS ? key : 0;
}

static psa_key_id_t import_private(const uint8_t *bytes) {
    psa_key_type_t type = PSA_KEY_TYPE_ECC_KEY_PAIR(PSA_ECC_FAMILY_MONTGOMERY);
    return import(type, PSA_ALG_ECDH, PSA_KEY_USAGE_DERIVE, bytes);
}

static bool run_aead(bool seals, const uint8_t *key_bytes, uint32_t packet, const uint8_t *header,
                     size_t header_len, uint8_t *text, size_t len) {
    uint8_t nonce[NONCE] = {0};
    mmq_store(nonce + 4, sizeof packet, packet);
    psa_key_usage_t usage = seals ? PSA_KEY_USAGE_ENCRYPT : PSA_KEY_USAGE_DECRYPT;
    psa_key_id_t key = import(PSA_KEY_TYPE_CHACHA20, AEAD, usage, key_bytes);
    size_t written, sealed_len = len + MMQ_TAG;
    psa_status_t status = seals ? psa_aead_encrypt(key, AEAD, nonce, NONCE, header, header_len,
                                                   text, len, text, sealed_len, &written)
                                : psa_aead_decrypt(key, AEAD, nonce, NONCE, header, header_len,
                                                   text, sealed_len, text, len, &written);
    psa_destroy_key(key);
    return status == PSA_SUCCESS;
}

static void check(noise *state, psa_status_t status) { state->failed |= status != PSA_SUCCESS; }

static void hmac(noise *state, const uint8_t *key_bytes, const uint8_t *input, size_t len,
                 uint8_t *out) {
    psa_key_id_t key = import(PSA_KEY_TYPE_HMAC, HMAC, PSA_KEY_USAGE_SIGN_MESSAGE, key_bytes);
    size_t written;
    check(state, psa_mac_compute(key, HMAC, input, len, out, MMQ_KEY, &written));
    psa_destroy_key(key);
}

/* Sets ck and k to HKDF's first two outputs. */
static void mix_key(noise *state, const uint8_t *input, size_t len) {
    uint8_t secret[MMQ_KEY] = {0}, block[MMQ_KEY + 1] = {1};
    hmac(state, state->ck, input, len, secret);
    hmac(state, secret, block, 1, state->ck);
    memcpy(block, state->ck, MMQ_KEY);
    block[MMQ_KEY] = 2;
    hmac(state, secret, block, sizeof block, state->k);
    mmq_wipe(secret, sizeof secret);
    mmq_wipe(block, sizeof block);
}

static void hash(noise *state, const void *input, size_t len, uint8_t *out) {
    size_t written;
    check(state, psa_hash_compute(PSA_ALG_SHA_256, input, len, out, MMQ_KEY, &written));
}

/* `len` is at most a key's. */
static void mix_hash(noise *state, const uint8_t *input, size_t len) {
    uint8_t joined[2 * MMQ_KEY];
    memcpy(joined, state->h, MMQ_KEY);
    memcpy(joined + MMQ_KEY, input, len);
    hash(state, joined, MMQ_KEY + len, state->h);
    mmq_wipe(joined, sizeof joined);
}

static void mix_account(noise *state, const motemq_config *config) {
    static const uint8_t label[] = "motemq-psk";
    const uint8_t *key = (const uint8_t *)config->access_key;
    const uint8_t *secret = (const uint8_t *)config->secret;
    uint8_t psk[MMQ_KEY] = {0};
    size_t written;
    psa_hash_operation_t operation = psa_hash_operation_init();
    check(state, psa_hash_setup(&operation, PSA_ALG_SHA_256));
    check(state, psa_hash_update(&operation, label, sizeof label));
    check(state, psa_hash_update(&operation, key, strlen(config->access_key) + 1));
    check(state, psa_hash_update(&operation, secret, strlen(config->secret)));
    check(state, psa_hash_finish(&operation, psk, sizeof psk, &written));
    psa_hash_abort(&operation);
    /* HKDF's third output would be a key that the next step replaces unused. */
    mix_key(state, psk, sizeof psk);
    mix_hash(state, state->k, MMQ_KEY);
    mmq_wipe(psk, sizeof psk);
}

static void make_key_pair(noise *state, uint8_t *private_key, uint8_t *public_key) {
    check(state, psa_generate_random(private_key, MMQ_KEY));
    /* RFC 7748, section 5. Some implementations import only keys of this form. */
    private_key[0] &= 0xf8;
    private_key[MMQ_KEY - 1] = (private_key[MMQ_KEY - 1] & 0x7f) | 0x40;
    psa_key_id_t key = import_private(private_key);
    size_t written;
    check(state, psa_export_public_key(key, public_key, MMQ_KEY, &written));
    psa_destroy_key(key);
}

static bool make_offer(motemq_client *client) {
    static const char name[] = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
    uint8_t *public_key = client->sending, *tag = public_key + MMQ_KEY;
    uint8_t prologue[1 + MMQ_TOKEN] = {MMQ_VERSION};
    memcpy(prologue + 1, client->link, MMQ_TOKEN);
    noise state = {{0}, {0}, {0}, false};
    check(&state, psa_crypto_init());
    hash(&state, name, sizeof name - 1, state.h);
    memcpy(state.ck, state.h, MMQ_KEY);
    mix_hash(&state, prologue, sizeof prologue);
    mix_account(&state, client->config);
    make_key_pair(&state, client->sending + MMQ_HANDSHAKE, public_key);
    mix_hash(&state, public_key, MMQ_KEY);
    mix_key(&state, public_key, MMQ_KEY);
    bool is_tagged = run_aead(true, state.k, 0, state.h, MMQ_KEY, tag, 0);
    mix_hash(&state, tag, MMQ_TAG);
    memcpy(client->keys, state.ck, MMQ_KEY);
    memcpy(client->keys + MMQ_KEY, state.h, MMQ_KEY);
    bool is_made = is_tagged && !state.failed;
    mmq_wipe(&state, sizeof state);
    return is_made;
}

static bool take_accept(motemq_client *client, const uint8_t *answer) {
    uint8_t *private_key = client->sending + MMQ_HANDSHAKE;
    uint8_t shared[MMQ_KEY] = {0}, tag[MMQ_TAG];
    noise state = {{0}, {0}, {0}, false};
    memcpy(state.ck, client->keys, MMQ_KEY);
    memcpy(state.h, client->keys + MMQ_KEY, MMQ_KEY);
    memcpy(tag, answer + MMQ_KEY, MMQ_TAG);
    mix_hash(&state, answer, MMQ_KEY);
    mix_key(&state, answer, MMQ_KEY);
    psa_key_id_t key = import_private(private_key);
    size_t written;
    check(&state,
          psa_raw_key_agreement(PSA_ALG_ECDH, key, answer, MMQ_KEY, shared, MMQ_KEY, &written));
    psa_destroy_key(key);
    mix_key(&state, shared, MMQ_KEY);
    bool is_genuine = run_aead(false, state.k, 0, state.h, MMQ_KEY, tag, 0);
    mix_key(&state, shared, 0);
    is_genuine = is_genuine && !state.failed;
    if (is_genuine) {
        memcpy(client->keys, state.ck, MMQ_KEY);
        memcpy(client->keys + MMQ_KEY, state.k, MMQ_KEY);
        mmq_wipe(private_key, MMQ_KEY);
    }
    mmq_wipe(shared, sizeof shared);
    mmq_wipe(&state, sizeof state);
    return is_genuine;
}

static bool seal_datagram(const uint8_t *key, uint32_t packet, uint8_t *datagram, size_t header,
                          size_t len) {
    return run_aead(true, key, packet, datagram, header, datagram + header, len);
}

static bool open_datagram(const uint8_t *key, uint32_t packet, uint8_t *datagram, size_t header,
                          size_t len) {
    return run_aead(false, key, packet, datagram, header, datagram + header, len);
}

const struct motemq_encryption motemq_psa = {make_offer, take_accept, seal_datagram, open_datagram};

#endif

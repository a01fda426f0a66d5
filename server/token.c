// visd1~OWNER~SESSION~r|w~EXPIRY~SIGNATURE, where the signature is the HMAC-SHA256 of all before
// it. A token is checked by writing it again, so each grant has exactly one spelling.
#include "server/token.h"

#include <inttypes.h>
#include <libavutil/hmac.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"

bool token_write(const struct grant *grant, char token[TOKEN_SIZE], struct status *status) {
    AVHMAC *hmac = av_hmac_alloc(AV_HMAC_SHA256);
    if (!hmac)
        return FAIL_MEMORY(status);
    int length = snprintf(token, TOKEN_SIZE, TOKEN_PREFIX "%s~%s~%c~%" PRId64 "~", grant->owner,
                          grant->session, grant->read_only ? 'r' : 'w', grant->expires_at_ms);
    uint8_t signature[KEY_DIGEST_BYTES];
    av_hmac_calc(hmac, (const uint8_t *)token, (unsigned)length, grant->key_digest,
                 KEY_DIGEST_BYTES, signature, sizeof signature);
    av_hmac_free(hmac);
    text_format_hex(signature, sizeof signature, token + length);
    return true;
}

static bool read_claims(const char *token, struct grant *grant) {
    char copy[TOKEN_SIZE], *rest = copy, *parts[6];
    snprintf(copy, sizeof copy, "%s", token);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i] = strsep(&rest, "~");
    if (!parts[COUNT_OF(parts) - 1] || !service_is_id(parts[1]) || !service_is_id(parts[2]))
        return false;
    *grant = (struct grant){.read_only = parts[3][0] == 'r',
                            .expires_at_ms = strtoll(parts[4], NULL, 10)};
    snprintf(grant->owner, sizeof grant->owner, "%s", parts[1]);
    snprintf(grant->session, sizeof grant->session, "%s", parts[2]);
    return true;
}

bool token_read(const char *token, const struct keys *keys, struct grant *grant,
                struct status *status) {
    uint8_t given[KEY_DIGEST_BYTES], expected[KEY_DIGEST_BYTES];
    if (!key_digest(token, strlen(token), given, status))
        return false;
    int candidates = read_claims(token, grant) ? keys->count : 0;
    for (int i = 0; i < candidates; i++) {
        if (strcmp(keys->items[i].name, grant->owner) != 0)
            continue;
        char text[TOKEN_SIZE];
        memcpy(grant->key_digest, keys->items[i].digest, KEY_DIGEST_BYTES);
        if (!token_write(grant, text, status) || !key_digest(text, strlen(text), expected, status))
            return false;
        if (key_digests_equal(given, expected))
            return true;
    }
    return FAIL(status, STATUS_FORBIDDEN,
                "this token is damaged, or the key that made it has been withdrawn");
}

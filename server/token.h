// A session token says what its holder may do, and is signed with the key that asked for it. So it
// is stored nowhere, every replica that has that key accepts it, and it goes when the key does.
#pragma once

#include "server/keys.h"

enum { TOKEN_SIZE = 2 * SERVICE_MAX_NAME + 128 };

// What a key or a token allows.
struct grant {
    char owner[SERVICE_MAX_NAME + 1];
    char session[SERVICE_MAX_NAME + 1]; // a token's; empty for a key
    bool read_only;
    int64_t expires_at_ms;                // UTC; INT64_MAX for a key
    uint8_t key_digest[KEY_DIGEST_BYTES]; // of the key behind it
};

// The text needs no escaping in a URL or a header.
bool token_write(const struct grant *grant, char token[TOKEN_SIZE], struct status *status);

// Fails with STATUS_FORBIDDEN unless one of the keys signed it. It does not look at the clock.
bool token_read(const char *token, const struct keys *keys, struct grant *grant,
                struct status *status);

// The file that --api-keys names. Each line is `NAME KEY`, then `read-only` or limits such as
// `max_sessions=100`; `#` begins a comment. Only a key's digest is kept, and no message quotes a
// line.
#pragma once

#include "sessions/service.h"

enum { KEY_DIGEST_BYTES = 32, KEY_MIN_LENGTH = 16, KEY_MAX_LENGTH = 256, KEYS_MAX_COUNT = 4096 };

// A session token begins so, and a key never does.
#define TOKEN_PREFIX "visd1~"

// Zero means none.
struct key_limits {
    int64_t max_sessions, max_requests, max_bytes;
};

struct key {
    char name[SERVICE_MAX_NAME + 1];
    uint8_t digest[KEY_DIGEST_BYTES];
    bool read_only;
    struct key_limits limits; // its own line's; in a name's first key, those of all its lines
};

struct keys {
    struct key *items;
    int count;
    void *by_digest, *by_name; // trees of <search.h>
};

// A failure names the path and the line, and leaves `keys` empty. A file with no keys is no
// failure.
bool keys_load(struct keys *keys, const char *path, struct status *status);
void keys_fini(struct keys *keys);

// Unless `path` exists, writes a file there that only this user can read, with one new key, and
// puts that in `secret`. Otherwise `secret` is empty.
bool keys_make_file(const char *path, char secret[KEY_MAX_LENGTH + 1], struct status *status);

bool key_digest(const char *secret, size_t length, uint8_t digest[KEY_DIGEST_BYTES],
                struct status *status);

// In constant time.
bool key_digests_equal(const uint8_t *first, const uint8_t *second);

// These may return NULL. The second gives a name's first key.
const struct key *keys_find(const struct keys *keys, const uint8_t digest[KEY_DIGEST_BYTES]);
const struct key *keys_find_name(const struct keys *keys, const char *name);

// A name's limits: each as the first of its lines to give one has it, or else as in `usual`.
struct key_limits keys_limits(const struct keys *keys, const char *name, struct key_limits usual);

// Words may be parted by blanks, commas, semicolons or colons, and quotes count as blanks. So the
// file may come from a shell, an editor or a spreadsheet, and no key holds any of those.
#include "server/keys.h"

#include <errno.h>
#include <fcntl.h>
#include <libavutil/hash.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/text.h"

enum { MAX_FILE_BYTES = 4 << 20, NEW_KEY_BYTES = 24 };

static const char separators[] = " \t,;:\"'";

bool key_digest(const char *secret, size_t length, uint8_t digest[KEY_DIGEST_BYTES],
                struct status *status) {
    struct AVHashContext *hash = NULL;
    if (av_hash_alloc(&hash, "SHA256") != 0)
        return FAIL_MEMORY(status);
    av_hash_init(hash);
    av_hash_update(hash, (const uint8_t *)secret, length);
    av_hash_final(hash, digest);
    av_hash_freep(&hash);
    return true;
}

bool key_digests_equal(const uint8_t *first, const uint8_t *second) {
    volatile uint8_t difference = 0; // so that the compiler cannot stop at the first
    for (int i = 0; i < KEY_DIGEST_BYTES; i++)
        difference |= first[i] ^ second[i];
    return difference == 0;
}

// Its time could reveal a digest's first few bytes, and no more: nobody can make a guess whose
// digest begins with many bytes of their choice.
static int compare_digests(const void *a, const void *b) {
    const struct key *first = a, *second = b;
    return memcmp(first->digest, second->digest, KEY_DIGEST_BYTES);
}

static int compare_names(const void *a, const void *b) {
    const struct key *first = a, *second = b;
    return strcmp(first->name, second->name);
}

const struct key *keys_find(const struct keys *keys, const uint8_t digest[KEY_DIGEST_BYTES]) {
    struct key wanted;
    memcpy(wanted.digest, digest, KEY_DIGEST_BYTES);
    struct key **found = tfind(&wanted, &keys->by_digest, compare_digests);
    return found ? *found : NULL;
}

const struct key *keys_find_name(const struct keys *keys, const char *name) {
    struct key wanted;
    snprintf(wanted.name, sizeof wanted.name, "%s", name);
    struct key **found = tfind(&wanted, &keys->by_name, compare_names);
    return found ? *found : NULL;
}

static struct key_limits fill_limits(struct key_limits given, struct key_limits usual) {
    return (struct key_limits){given.max_sessions ? given.max_sessions : usual.max_sessions,
                               given.max_requests ? given.max_requests : usual.max_requests,
                               given.max_bytes ? given.max_bytes : usual.max_bytes};
}

struct key_limits keys_limits(const struct keys *keys, const char *name, struct key_limits usual) {
    const struct key *first = keys_find_name(keys, name);
    return first ? fill_limits(first->limits, usual) : usual;
}

// ---- Reading ----

// A limit that stands where the key should is no key, however long it is.
static bool check_secret(const char *secret, struct status *status) {
    size_t length = secret && strncasecmp(secret, "max_", 4) != 0 ? strlen(secret) : 0;
    if (length < KEY_MIN_LENGTH || length > KEY_MAX_LENGTH)
        return FAIL(status, STATUS_INVALID,
                    "a line is a name and then a key of %d to %d characters; `openssl rand -hex "
                    "24` makes one",
                    KEY_MIN_LENGTH, KEY_MAX_LENGTH);
    for (const char *c = secret; *c; c++)
        if (*c < '!' || *c > '~')
            return FAIL(status, STATUS_INVALID, "a key is made of printable ASCII characters");
    return strncmp(secret, TOKEN_PREFIX, strlen(TOKEN_PREFIX)) != 0 ||
           FAIL(status, STATUS_INVALID, "this is a session token, not a key");
}

static bool read_attribute(struct key *key, char *word, struct status *status) {
    if (strcasecmp(word, "read-only") == 0) {
        key->read_only = true;
        return true;
    }
    const struct {
        const char *name;
        int64_t *field;
        double max;
    } limits[] = {{"max_sessions", &key->limits.max_sessions, 1e8},
                  {"max_requests", &key->limits.max_requests, 1e6},
                  {"max_bytes", &key->limits.max_bytes, 0x1p40}};
    const char *name = strsep(&word, "=");
    for (size_t i = 0; word && i < COUNT_OF(limits); i++) {
        if (strcasecmp(name, limits[i].name) != 0)
            continue;
        double number = text_parse_bytes(word);
        // Where a dot parts thousands, 1.000 is not 1.
        bool has_bare_dot = strchr(word, '.') && !strpbrk(word, "bB");
        if (!(number >= 1 && number <= limits[i].max && number == floor(number)) || has_bare_dot)
            return FAIL(status, STATUS_INVALID, "%s must be a whole number from 1 to %.15g",
                        limits[i].name, limits[i].max);
        *limits[i].field = (int64_t)number;
        return true;
    }
    return FAIL(status, STATUS_INVALID,
                "a key may be followed only by read-only, max_sessions=N, max_requests=N and "
                "max_bytes=BYTES");
}

static bool add_key(struct keys *keys, const struct key *key, struct status *status) {
    if (keys_find(keys, key->digest))
        return FAIL(status, STATUS_INVALID, "an earlier line has the same key");
    if (keys->count == KEYS_MAX_COUNT)
        return FAIL(status, STATUS_TOO_LARGE, "more than %d keys", KEYS_MAX_COUNT);
    struct key *added = &keys->items[keys->count++];
    *added = *key;
    struct key **first = tsearch(added, &keys->by_name, compare_names);
    if (!first || !tsearch(added, &keys->by_digest, compare_digests))
        return FAIL_MEMORY(status);
    (*first)->limits = fill_limits((*first)->limits, key->limits);
    return true;
}

// NULL at the end of the line, or where a comment begins.
static char *next_word(char **rest) {
    char *word = strtok_r(*rest, separators, rest);
    if (!word || word[0] != '#')
        return word;
    *rest += strlen(*rest);
    return NULL;
}

// One word alone is never a key, or a name whose key is missing would become one that all can
// guess.
static bool read_line(struct keys *keys, char *line, struct status *status) {
    bool mentions_key = strcasestr(line, "key") != NULL; // as the header "Name,API key" does
    const char *name = next_word(&line), *secret = name ? next_word(&line) : NULL;
    if (!name || (strcasecmp(name, "name") == 0 && mentions_key))
        return true;
    if (!service_is_id(name))
        return FAIL(status, STATUS_INVALID,
                    "a name is 1 to %d letters, digits, dots, underscores and hyphens",
                    SERVICE_MAX_NAME);
    struct key key = {0};
    snprintf(key.name, sizeof key.name, "%s", name);
    bool ok =
        check_secret(secret, status) && key_digest(secret, strlen(secret), key.digest, status);
    for (char *word; ok && (word = next_word(&line));)
        ok = read_attribute(&key, word, status);
    return ok && add_key(keys, &key, status);
}

static bool read_lines(struct keys *keys, const char *path, char *text, struct status *status) {
    keys->items = calloc(KEYS_MAX_COUNT, sizeof *keys->items); // the trees point into it
    if (!keys->items)
        return FAIL_MEMORY(status);
    char *line;
    for (int number = 1; (line = text_next_line(&text)); number++)
        if (!read_line(keys, line, status))
            return FAIL_AT(status, "%s:%d", path, number);
    return true;
}

bool keys_load(struct keys *keys, const char *path, struct status *status) {
    *keys = (struct keys){0};
    struct buffer contents = {0};
    char *text = file_read_text(path, MAX_FILE_BYTES, &contents, status);
    bool ok = text && read_lines(keys, path, text, status);
    if (contents.data)
        explicit_bzero(contents.data, contents.size);
    buffer_fini(&contents);
    struct stat about;
    if (!ok)
        keys_fini(keys);
    else if (stat(path, &about) == 0 && about.st_mode & S_IROTH)
        log_warning("every user of this machine can read %s; `chmod o-r` stops that", path);
    return ok;
}

static void leave_key(void *key) {
    (void)key;
}

void keys_fini(struct keys *keys) {
    tdestroy(keys->by_digest, leave_key);
    tdestroy(keys->by_name, leave_key);
    free(keys->items);
    *keys = (struct keys){0};
}

// ---- Making one ----

static bool draw_secret(char secret[KEY_MAX_LENGTH + 1], struct status *status) {
    uint8_t bits[NEW_KEY_BYTES];
    if (getentropy(bits, sizeof bits) != 0)
        return FAIL(status, STATUS_IO, "no random numbers: %s", strerror(errno));
    text_format_hex(bits, sizeof bits, secret);
    return true;
}

// The file gets its name once it is whole, and link() never replaces another process's.
bool keys_make_file(const char *path, char secret[KEY_MAX_LENGTH + 1], struct status *status) {
    secret[0] = '\0';
    if (access(path, F_OK) == 0)
        return true;
    char folder[PATH_MAX], draft[PATH_MAX + 8];
    snprintf(folder, sizeof folder, "%s", path);
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    if (!file_make_folders(dirname(folder), 0700, status) || !draw_secret(secret, status))
        return false;
    int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0)
        return FAIL_FILE(status, path);
    bool made = dprintf(file, "%s %s\n", SERVICE_DEFAULT_OWNER, secret) > 0 && fsync(file) == 0 &&
                link(draft, path) == 0;
    bool ok = made || errno == EEXIST || FAIL_FILE(status, path);
    if (!made)
        secret[0] = '\0';
    close(file);
    unlink(draft);
    return ok;
}

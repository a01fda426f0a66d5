// The cache's layout, under models--<owner>--<name>/:
//
//     blobs/<hash>                a file's bytes, named by SHA-256, or if small by git's SHA-1
//     snapshots/<commit>/<file>   a link to a blob
//     refs/<branch>               the commit that the branch pointed to
//
// A blob gets its name only once its hash is right, and the link comes after that. So whatever can
// be reached through a snapshot is whole, and start-up need not hash it again.
#include "proto/hub.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <libavutil/hash.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/macros.h"
#include "proto/download.h"

#define WEIGHTS "model.safetensors"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

// MAX_ROOT and MAX_NAME leave room in PATH_MAX for every path that is made from them.
enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, MAX_ROOT = PATH_MAX / 2, MAX_NAME = 200 };

static const char *const file_names[] = {"config.json", WEIGHTS};

struct fetch {
    const struct hub_model *model;
    char cache[PATH_MAX];
    char entry[MAX_NAME + 16];    // models--<owner>--<name>
    char commit[SHA1_DIGITS + 1]; // empty until it is known
    char token[1024];             // empty if there is none
};

__attribute__((format(printf, 2, 3))) static char *compose(char path[static PATH_MAX],
                                                           const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return path;
}

static bool make_parent(const char *path, struct status *status) {
    char copy[PATH_MAX];
    return file_make_folders(dirname(compose(copy, "%s", path)), 0777, status);
}

static bool is_hex(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

// Whether the text can go into a path and a URL and stay where it is put.
static bool is_safe_name(const char *text) {
    size_t length = strlen(text);
    return length > 0 && length <= MAX_NAME && strspn(text, NAME_CHARACTERS "/") == length &&
           !strchr("./", text[0]) && text[length - 1] != '/' && !strstr(text, "/.");
}

bool hub_is_id(const char *text) {
    const char *slash = strchr(text, '/');
    return is_safe_name(text) && slash && !strchr(slash + 1, '/');
}

// An empty variable counts as unset.
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool find_cache(char cache[static PATH_MAX], struct status *status) {
    static const char *const places[][2] = {{"HF_HUB_CACHE", ""},
                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                            {"HF_HOME", "/hub"},
                                            {"XDG_CACHE_HOME", "/huggingface/hub"},
                                            {"HOME", "/.cache/huggingface/hub"}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *root = variable(places[i][0]), *home = variable("HOME");
        if (!root)
            continue;
        // A unit file or an .env file leaves "~" to the program.
        bool at_home = home && strncmp(root, "~/", 2) == 0;
        compose(cache, "%s%s%s", at_home ? home : "", root + at_home, places[i][1]);
        return strlen(cache) < MAX_ROOT ||
               FAIL(status, STATUS_INVALID, "%s is too long", places[i][0]);
    }
    return FAIL(status, STATUS_INVALID, "there is no home folder to keep models in; set HF_HOME");
}

static bool is_offline(void) {
    const char *value = variable("HF_HUB_OFFLINE");
    return value && (strchr("1tTyY", value[0]) || strcasecmp(value, "on") == 0);
}

// A secret mounted from a file often ends in a newline. Any other stray byte could forge a header.
static bool read_token(struct fetch *fetch, struct status *status) {
    const char *value = variable("HF_TOKEN");
    char extra = 0;
    return !value || sscanf(value, " %1023[!-~] %c", fetch->token, &extra) != 2 ||
           FAIL(status, STATUS_INVALID, "HF_TOKEN holds a space or a character that no token has");
}

static char *ref_path(const struct fetch *fetch, char path[static PATH_MAX]) {
    return compose(path, "%s/%s/refs/%s", fetch->cache, fetch->entry, fetch->model->revision);
}

static char *snapshot_path(const struct fetch *fetch, const char *name,
                           char path[static PATH_MAX]) {
    return compose(path, "%s/%s/snapshots/%s%s%s", fetch->cache, fetch->entry, fetch->commit,
                   *name ? "/" : "", name);
}

static void recall_commit(struct fetch *fetch) {
    char path[PATH_MAX];
    struct buffer ref = {0};
    struct status ignored;
    const char *commit = fetch->model->revision;
    if (!is_hex(commit, SHA1_DIGITS) && file_read(ref_path(fetch, path), 64, &ref, &ignored))
        commit = (const char *)ref.data;
    if (is_hex(commit, SHA1_DIGITS))
        memcpy(fetch->commit, commit, sizeof fetch->commit);
    buffer_fini(&ref);
}

static bool is_cached(const struct fetch *fetch, const char *name) {
    char path[PATH_MAX];
    return fetch->commit[0] && access(snapshot_path(fetch, name, path), F_OK) == 0;
}

static bool check_hash(FILE *file, const char *expected, struct status *status) {
    bool by_git = strlen(expected) == SHA1_DIGITS;
    struct AVHashContext *hash = NULL;
    if (av_hash_alloc(&hash, by_git ? "SHA160" : "SHA256") < 0)
        return FAIL_MEMORY(status);
    av_hash_init(hash);

    uint8_t chunk[1 << 16];
    if (by_git) {
        fseeko(file, 0, SEEK_END);
        int length = snprintf((char *)chunk, sizeof chunk, "blob %jd", (intmax_t)ftello(file));
        av_hash_update(hash, chunk, (size_t)length + 1);
    }
    rewind(file);
    for (size_t size; (size = fread(chunk, 1, sizeof chunk, file)) > 0;)
        av_hash_update(hash, chunk, size);
    char found[SHA256_DIGITS + 1];
    av_hash_final_hex(hash, (uint8_t *)found, sizeof found);
    av_hash_freep(&hash);
    return strcmp(found, expected) == 0 ||
           FAIL(status, STATUS_INVALID, "the download is damaged: its checksum is %s, not %s",
                found, expected);
}

// Bytes left by an earlier run are kept. If the whole then fails its hash, they may be the cause,
// so it is fetched once more from the start. The caller holds the blob's lock.
static bool download_blob(const struct fetch *fetch, const char *url, const char *name,
                          const char *hash, const char *blob, struct status *status) {
    char draft[PATH_MAX];
    bool resumed = access(compose(draft, "%s.incomplete", blob), F_OK) == 0;
    FILE *file = fopen(draft, "a+be");
    if (!file)
        return FAIL_FILE(status, draft);

    log_info("%s %s of %s", resumed ? "resuming" : "downloading", name, fetch->model->id);
    bool fetched = download_rest(url, fetch->token, name, file, status);
    bool sound = fetched && check_hash(file, hash, status);
    bool ok = sound &&
              ((fsync(fileno(file)) == 0 && rename(draft, blob) == 0) || FAIL_FILE(status, blob));
    fclose(file);
    if (fetched && !sound && unlink(draft) == 0 && resumed)
        return download_blob(fetch, url, name, hash, blob, status);
    return ok;
}

// Takes the lock that huggingface_hub takes for the same blob. Closing the result frees it.
static int lock_blob(const struct fetch *fetch, const char *hash, struct status *status) {
    char path[PATH_MAX];
    if (!make_parent(compose(path, "%s/.locks/%s/%s.lock", fetch->cache, fetch->entry, hash),
                     status))
        return -1;
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0)
        return lock;
    if (lock >= 0 && errno == EWOULDBLOCK) {
        log_info("waiting for another process that is downloading %s", fetch->model->id);
        if (flock(lock, LOCK_EX) == 0)
            return lock;
    }
    file_report(path, status);
    if (lock >= 0)
        close(lock);
    return -1;
}

static bool link_blob(const struct fetch *fetch, const char *name, const char *hash,
                      struct status *status) {
    char path[PATH_MAX], target[PATH_MAX];
    if (is_cached(fetch, name))
        return true;
    unlink(snapshot_path(fetch, name, path)); // a link whose blob was deleted
    return make_parent(path, status) &&
           (symlink(compose(target, "../../blobs/%s", hash), path) == 0 || FAIL_FILE(status, path));
}

static char *url_of(const struct fetch *fetch, const char *name, char url[static PATH_MAX]) {
    const char *endpoint =
        variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co";
    int length = (int)strlen(endpoint) - (endpoint[strlen(endpoint) - 1] == '/');
    char *revision =
        curl_easy_escape(NULL, fetch->commit[0] ? fetch->commit : fetch->model->revision, 0);
    compose(url, "%.*s/%s/resolve/%s/%s", length, endpoint, fetch->model->id,
            revision ? revision : "", name);
    curl_free(revision);
    return url;
}

// The first answer fixes the commit, so that all files belong together even if the branch moves.
static bool fetch_file(struct fetch *fetch, const char *name, struct status *status) {
    char url[PATH_MAX], blob[PATH_MAX];
    struct download_facts facts;
    if (!download_ask(url_of(fetch, name, url), fetch->token, &facts, status))
        return false;
    if (!is_hex(facts.commit, SHA1_DIGITS) ||
        !(is_hex(facts.etag, SHA1_DIGITS) || is_hex(facts.etag, SHA256_DIGITS)))
        return FAIL(status, STATUS_UNAVAILABLE,
                    "the answer lacks a hub's commit and checksum headers; check HF_ENDPOINT");
    const char *pinned = strcmp(name, WEIGHTS) == 0 ? fetch->model->weights_sha256 : NULL;
    if (pinned && strcmp(pinned, facts.etag) != 0)
        return FAIL(status, STATUS_INVALID, "the hub's copy has the checksum %s, not %s",
                    facts.etag, pinned);
    if (!fetch->commit[0])
        memcpy(fetch->commit, facts.commit, sizeof fetch->commit);

    compose(blob, "%s/%s/blobs/%s", fetch->cache, fetch->entry, facts.etag);
    int lock = make_parent(blob, status) ? lock_blob(fetch, facts.etag, status) : -1;
    if (lock < 0)
        return false;
    bool ok = (access(blob, F_OK) == 0 ||
               download_blob(fetch, url_of(fetch, name, url), name, facts.etag, blob, status)) &&
              link_blob(fetch, name, facts.etag, status);
    close(lock);
    return ok;
}

static bool fetch_missing(struct fetch *fetch, struct status *status) {
    char path[PATH_MAX];
    if (is_offline())
        return FAIL(
            status, STATUS_UNAVAILABLE,
            "not in %s, and HF_HUB_OFFLINE is set; run `visd pull` where there is a network",
            fetch->cache);
    if (!read_token(fetch, status))
        return false;
    for (size_t i = 0; i < COUNT_OF(file_names); i++)
        if (!is_cached(fetch, file_names[i]) && !fetch_file(fetch, file_names[i], status))
            return FAIL_AT(status, "%s", file_names[i]);
    return is_hex(fetch->model->revision, SHA1_DIGITS) ||
           (make_parent(ref_path(fetch, path), status) &&
            file_write(path, fetch->commit, SHA1_DIGITS, status));
}

bool hub_fetch(const struct hub_model *model, char folder[static PATH_MAX], struct status *status) {
    if (!hub_is_id(model->id) || !is_safe_name(model->revision))
        return FAIL(status, STATUS_INVALID, "\"%s@%s\" is not a hub id and a revision", model->id,
                    model->revision);
    struct fetch fetch = {.model = model};
    const char *slash = strchr(model->id, '/');
    snprintf(fetch.entry, sizeof fetch.entry, "models--%.*s--%s", (int)(slash - model->id),
             model->id, slash + 1);
    if (!find_cache(fetch.cache, status))
        return false;
    recall_commit(&fetch);

    bool cached = true;
    for (size_t i = 0; i < COUNT_OF(file_names); i++)
        cached = cached && is_cached(&fetch, file_names[i]);
    if (!cached && !fetch_missing(&fetch, status))
        return FAIL_AT(status, "%s", model->id);
    snapshot_path(&fetch, "", folder);
    return true;
}

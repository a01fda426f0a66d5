// The texts that hold secrets. The first line names the kind: "keys" and "cameras" are those files,
// "token" is one, and "url" is a source and then a line with a prefix that may allow it.
#include <libavformat/avformat.h>
#include <stdlib.h>
#include <string.h>

#include "base/redact.h"
#include "proto/url.h"
#include "server/cameras_file.h"
#include "server/keys.h"
#include "server/token.h"
#include "tests/fuzz/fuzz.h"

static bool read_keys(struct fuzz_input input) {
    struct keys keys;
    struct status status;
    if (!fuzz_verdict(keys_load(&keys, fuzz_file("keys", input), &status), &status))
        return false;
    for (int i = 0; i < keys.count; i++) {
        const struct key *key = &keys.items[i];
        struct key_limits limits = keys_limits(&keys, key->name, (struct key_limits){1, 1, 1});
        REQUIRE(service_is_id(key->name) && keys_find(&keys, key->digest) == key);
        REQUIRE(limits.max_sessions >= 0 && limits.max_requests >= 0 && limits.max_bytes >= 0);
    }
    keys_fini(&keys);
    return true;
}

static bool read_cameras(struct fuzz_input input) {
    struct status status;
    json_t *cameras = cameras_file_load(fuzz_file("cameras", input), &fuzz_model, &status), *camera;
    const char *id;
    json_object_foreach (cameras, id, camera) {
        struct options options;
        options_init(&options, &fuzz_model);
        REQUIRE(service_is_id(id) && service_is_id(cameras_file_owner(camera)));
        json_object_del(camera, "owner");
        REQUIRE(options_apply(&options, camera, OPTIONS_SESSION, &fuzz_model, &status));
        REQUIRE(options.source[0]);
    }
    json_decref(cameras);
    return fuzz_verdict(cameras != NULL, &status);
}

// No other text may pass for the one token that was signed.
static bool read_token(const char *text) {
    static const uint8_t line[] = "ann 0123456789abcdef";
    static struct keys keys;
    struct grant grant = {.owner = "ann", .session = "door", .expires_at_ms = 1};
    char signed_token[TOKEN_SIZE];
    struct status status;
    REQUIRE(
        keys.count > 0 ||
        keys_load(&keys, fuzz_file("keys", (struct fuzz_input){line, sizeof line - 1}), &status));
    memcpy(grant.key_digest, keys.items[0].digest, sizeof grant.key_digest);
    REQUIRE(token_write(&grant, signed_token, &status));
    bool ok = fuzz_verdict(token_read(text, &keys, &grant, &status), &status);
    REQUIRE(ok == (strcmp(text, signed_token) == 0));
    return ok;
}

// FFmpeg must go to the host that visd has judged. Nothing connects here.
static void check_as_ffmpeg(const char *text, const struct url *url) {
    char host[URL_SIZE], path[URL_SIZE];
    int port;
    av_url_split(NULL, 0, NULL, 0, host, sizeof host, &port, path, sizeof path, text);
    size_t bracket = url->host[0] == '[';
    REQUIRE(*host && strlen(host) + 2 * bracket == strlen(url->host));
    REQUIRE(strncmp(host, url->host + bracket, strlen(host)) == 0);
    REQUIRE((port < 0 || port == url->port) && strcmp(path, url->path) == 0);
}

static bool read_url(char *rest) {
    const char *text = strsep(&rest, "\n");
    struct url url, prefix;
    struct status status;
    char shown[64];
    redact_urls(text, shown, sizeof shown);
    if (!fuzz_verdict(url_parse(&url, text, &status), &status))
        return false;
    check_as_ffmpeg(text, &url);
    bool ok = rest && fuzz_verdict(url_parse_prefix(&prefix, rest, &status), &status) &&
              url_is_under(&url, &prefix);
    REQUIRE(!ok || (url.port == prefix.port && url_is_under(&prefix, &prefix)));
    return ok;
}

FUZZ_TARGET(secrets) {
    struct fuzz_input input = {data, size};
    char *kind = fuzz_text(fuzz_take(&input, "\n")), *text = fuzz_text(input);
    bool ok = (strcmp(kind, "keys") == 0 && read_keys(input)) ||
              (strcmp(kind, "cameras") == 0 && read_cameras(input)) ||
              (strcmp(kind, "token") == 0 && read_token(text)) ||
              (strcmp(kind, "url") == 0 && read_url(text));
    free(kind);
    free(text);
    return ok;
}

#include "proto/download.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/progress.h"
#include "base/version.h"

enum { CONNECT_TIMEOUT_S = 15, STALL_TIMEOUT_S = 120, MAX_ATTEMPTS = 20, MEGABYTE = 1000000 };

struct request {
    CURL *curl;
    char error[CURL_ERROR_SIZE];
    // For download_ask.
    struct download_facts *facts;
    bool linked; // facts->etag is the file's own, not that of a redirect or a CDN
    // For download_rest.
    struct progress progress;
    curl_off_t start;
};

void download_trust_certificates(CURL *curl) {
    static const struct {
        const char *variable;
        CURLoption option;
    } settings[] = {
        // A later row wins.
        {"SSL_CERT_DIR", CURLOPT_CAPATH},
        {"SSL_CERT_FILE", CURLOPT_CAINFO},
        {"CURL_CA_BUNDLE", CURLOPT_CAINFO},
        {"REQUESTS_CA_BUNDLE", CURLOPT_CAINFO},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *path = getenv(settings[i].variable);
        if (path && *path)
            curl_easy_setopt(curl, settings[i].option, path);
    }
}

static bool request_init(struct request *request, const char *url, const char *token,
                         struct status *status) {
    CURL *curl = request->curl = curl_easy_init();
    if (!curl)
        return FAIL_MEMORY(status);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    // libcurl would take a bare host name for http, and send the token in the clear.
    curl_easy_setopt(curl, CURLOPT_DEFAULT_PROTOCOL, "https");
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https"); // of redirects too
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "visd/" VISD_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, request->error);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S);
    if (*token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    download_trust_certificates(curl);
    return true;
}

static bool check(const struct request *request, CURLcode result, struct status *status) {
    long answer = 0;
    curl_easy_getinfo(request->curl, CURLINFO_RESPONSE_CODE, &answer);
    if (result == CURLE_OK || answer == 416) // 416: there is nothing after the bytes in hand
        return true;
    if (answer == 404)
        return FAIL(status, STATUS_NOT_FOUND, "the hub has no such model, revision or file");
    if (answer == 401 || answer == 403)
        return FAIL(status, STATUS_FORBIDDEN,
                    "the hub answered %ld: the model does not exist, or needs the HF_TOKEN of an "
                    "account that may read it",
                    answer);
    if (answer == 429 || answer >= 500)
        return FAIL(status, STATUS_UNAVAILABLE, "the hub is %s (%ld); try again in a few minutes",
                    answer == 429 ? "limiting requests" : "failing", answer);
    return FAIL(status, STATUS_UNAVAILABLE,
                "%s (check the network, HF_ENDPOINT, and the proxy and CA variables)",
                request->error[0] ? request->error : curl_easy_strerror(result));
}

static bool knows_enough(const struct request *request) {
    return request->linked && request->facts->commit[0];
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context) {
    struct request *request = context;
    struct download_facts *facts = request->facts;
    char line[256], name[32], value[sizeof facts->etag];
    snprintf(line, sizeof line, "%.*s", (int)(size * count), bytes);
    if (sscanf(line, "%31[^:]:%*[ \"W/]%127[^\"\r\n]", name, value) != 2)
        return size * count;

    bool linked = strcasecmp(name, "x-linked-etag") == 0;
    if (strcasecmp(name, "x-repo-commit") == 0)
        memcpy(facts->commit, value, sizeof value);
    else if (linked || (strcasecmp(name, "etag") == 0 && !request->linked))
        memcpy(facts->etag, value, sizeof value);
    request->linked |= linked;
    // Stopping here spares the redirect to a CDN, whose signed URL may allow only GET.
    return knows_enough(request) ? 0 : size * count;
}

bool download_ask(const char *url, const char *token, struct download_facts *facts,
                  struct status *status) {
    *facts = (struct download_facts){0};
    struct request request = {.facts = facts};
    if (!request_init(&request, url, token, status))
        return false;
    curl_easy_setopt(request.curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(request.curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(request.curl, CURLOPT_HEADERDATA, &request);
    CURLcode result = curl_easy_perform(request.curl);
    bool ok = knows_enough(&request) || check(&request, result, status);
    curl_easy_cleanup(request.curl);
    return ok;
}

static int on_progress(void *context, curl_off_t expected, curl_off_t received,
                       curl_off_t upload_expected, curl_off_t uploaded) {
    (void)upload_expected;
    (void)uploaded;
    struct request *request = context;
    request->progress.total = expected > 0 ? (request->start + expected) / MEGABYTE : 0;
    progress_update(&request->progress, (request->start + received) / MEGABYTE);
    return 0;
}

static off_t length_of(FILE *file) {
    return fseeko(file, 0, SEEK_END) == 0 ? ftello(file) : -1;
}

static CURLcode attempt(struct request *request, const char *title, FILE *file) {
    request->start = length_of(file);
    progress_init(&request->progress, title, "MB", request->start / MEGABYTE, 0);
    curl_easy_setopt(request->curl, CURLOPT_RESUME_FROM_LARGE, request->start);
    CURLcode result = curl_easy_perform(request->curl);
    progress_clear(&request->progress);
    return result;
}

bool download_rest(const char *url, const char *token, const char *title, FILE *file,
                   struct status *status) {
    struct request request = {0};
    if (!request_init(&request, url, token, status))
        return false;
    curl_easy_setopt(request.curl, CURLOPT_WRITEDATA, file);
    curl_easy_setopt(request.curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(request.curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(request.curl, CURLOPT_XFERINFODATA, &request);

    CURLcode result = CURLE_OK;
    for (int i = 0; i < MAX_ATTEMPTS; i++) {
        result = attempt(&request, title, file);
        // A server that cannot resume has to send it all again.
        if (result == CURLE_RANGE_ERROR && ftruncate(fileno(file), 0) == 0)
            continue;
        if (result == CURLE_OK || ferror(file) || length_of(file) <= request.start)
            break;
    }
    bool ok = fflush(file) == 0 && !ferror(file)
                  ? check(&request, result, status)
                  : FAIL(status, STATUS_IO, "cannot write to the cache: %s", strerror(errno));
    curl_easy_cleanup(request.curl);
    return ok;
}

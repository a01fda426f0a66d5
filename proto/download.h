// Requests to a model hub, by libcurl. They block, follow redirects, and honour the usual proxy
// and CA variables. A `token` may be empty; it goes only to the scheme, host and port of `url`.
// No message quotes the token or the URL, which may hold a password.
#pragma once

#include <curl/curl.h>
#include <stdio.h>

#include "base/status.h"

// libcurl reads the proxy variables by itself, but leaves the CA variables to its callers.
void download_trust_certificates(CURL *curl);

// What a hub says about a file. A header that it did not send is empty.
struct download_facts {
    char commit[128], etag[128];
};

// Asks about a file without fetching it.
bool download_ask(const char *url, const char *token, struct download_facts *facts,
                  struct status *status);

// Fetches what `file`, which is open for appending, still lacks, with a progress bar. It carries on
// over broken connections up to twenty times, if each brings more.
bool download_rest(const char *url, const char *token, const char *title, FILE *file,
                   struct status *status);

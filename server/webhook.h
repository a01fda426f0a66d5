// Posts every event but `frame` to one URL, in order and one at a time. Its queue is its place in
// the history of events, which it notes on a lease: so of the processes that have the same URL one
// posts, and another goes on from there. Belongs to the loop's thread, and never blocks it.
#pragma once

#include <uv.h>

#include "sessions/service.h"

// No message, here or in the log, quotes the URL, which may hold a password or a token.
bool webhook_check_url(const char *url, struct status *status);

struct webhook;

struct webhook *webhook_create(uv_loop_t *loop, struct service *service, const char *url,
                               struct status *status);

// Posts what is waiting, until a post fails or `deadline_ms` comes on the steady clock. Then it
// frees the webhook and calls `closed`. Accepts NULL.
void webhook_close(struct webhook *webhook, double deadline_ms, void (*closed)(void *context),
                   void *context);

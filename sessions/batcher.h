// The part of a frame's way that needs no session: decoding on the pool, then the engine. For the
// loop's thread.
//
// The engine's thread takes what is waiting whenever it comes free, and never waits for more. It
// serves owners in turns, and each owner's sessions in turns, so neither many sessions nor many
// frames hold up somebody's single frame.
#pragma once

#include "sessions/ticket.h"
#include "sessions/tracking/tracker.h"

struct workers *batcher_create(uv_loop_t *loop, struct service *service, struct status *status);

// Reads the image's header, opens the account of ticket->key.owner, and reserves the decoded size.
bool batcher_admit(struct ticket *ticket, const struct image_source *source);

// Decodes and resizes by ticket->options, and calls `then`, failed or not. Returns false, having
// failed the ticket and begun nothing, if there is no room for the pixels.
bool batcher_prepare(struct ticket *ticket, void (*then)(struct ticket *));

// Discards all that came of batcher_prepare, for a ticket that is not away.
void batcher_undo(struct ticket *ticket);

// Gives a prepared ticket the turn after `*turn`, which its session keeps, and calls `then` once
// the engine is done with it, failed or not.
void batcher_submit(struct ticket *ticket, uint64_t *turn, void (*then)(struct ticket *));

// Submits a prepared ticket in the place of an older one, unless the engine has begun that.
bool batcher_replace(struct ticket *older, struct ticket *newer);

// Has the engine study a specimen, in the lane of the ticket's account, and calls `then`, failed or
// not.
void batcher_study(struct ticket *ticket, struct specimen *specimen, void (*then)(struct ticket *));

// What the engine found in a ticket's image. Safe on a worker.
struct tracker_input batcher_findings(const struct ticket *ticket);

// Completes the timing of ticket->reply.result and writes its JSON. Safe on a worker.
bool batcher_write_reply(struct ticket *ticket);

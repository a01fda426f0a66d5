// A session while it has work. It is opened by its first ticket, loads its state, serves its line
// in order, and drops the state when the line is empty. It is freed once it has nothing to recall
// either: an idle session lives in the store alone. For the loop's thread.
//
// session.c serves the head of the line, where every verdict is final, and change.c its PUTs and
// DELETEs. lookahead.c starts the frames behind it early, so that the engine never waits for a
// commit.
#pragma once

#include "sessions/ticket.h"

struct session {
    struct store_key key; // first, so that a key can stand for its session in a search
    struct service *service;
    LIST_ENTRY(session) link;

    struct ticket_list arrived;    // not yet let in: that depends on the state, which is loading
    struct ticket_list line;       // frames and changes, in the order in which they take effect
    struct ticket_list held;       // frames whose `after` has not arrived
    int frame_count, change_count; // in the line or held
    uint64_t turn;                 // its last at the engine

    bool busy;             // a load or the head's commit is under way, and `state` must stay put
    bool loaded;           // what follows is as the store had it, or as it was committed since
    bool doubted;          // another process may have changed it since
    bool vetted;           // the owner's catalog has been read since the load
    struct status absence; // why there is no state, or STATUS_OK
    struct store_record record;
    struct state state;
    struct store_op load; // it keeps the bytes of a session that has expired
    struct session_recall recall;
};

// Puts a frame, a PUT or a DELETE in its session's line, or refuses it.
void session_enqueue(struct ticket *ticket);

// Does all that can be done now. It may free the session.
void session_advance(struct session *session);

// Another process has committed to this session, which may be what a held frame waits for.
void session_note_change(struct service *service, const struct store_key *key);

// Frees the sessions that are open only for what they recall.
void session_close_resting(struct service *service);

// Takes a ticket out of `list` and answers it.
void session_finish(struct ticket_list *list, struct ticket *ticket);

// Sends the head's write to the store, and sees to what follows. The caller has filled in
// ticket->op and, unless it deletes, ticket->next.
void session_write(struct ticket *ticket, enum store_verb verb);

// When a session with this state would expire.
int64_t session_expiry(const struct state *state);

// Whether a frame is a client's in a session with a source, or the other way round.
bool session_is_stray(const struct ticket *frame);

// Makes the write of a PUT or a DELETE at the head of the line, or fails it.
void change_serve(struct ticket *ticket);

// Moves held frames into the line once what they follow is in it, starts the frames that are likely
// to be accepted, and in `live` mode skips those that a newer one has overtaken.
void lookahead_run(struct session *session);

// Sends a frame to be prepared and run. Returns false, having failed it, if there is no room.
bool lookahead_start(struct ticket *frame);

// Takes a frame that is not away back to where it was before lookahead_start.
void lookahead_undo(struct ticket *frame);

// Sends the head of the line to the engine with the session's track queries, or fails it. Returns
// false if it needs none, or has been there with these very ones.
bool lookahead_inquire(struct ticket *frame);

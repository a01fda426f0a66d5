// A session's frames with their results drawn on, for whoever watches. A picture is drawn only when
// a viewer is ready for one, and after its frame has been answered. For the service's thread.
#pragma once

#include "sessions/service.h"
#include "sessions/store/store.h"

struct ticket;

struct viewer {
    struct store_key key;
    // Asked after each frame. One that says no skips that picture.
    bool (*wants)(void *context);
    void (*show)(const struct buffer *jpeg, void *context);
    // The session has ended. Of the three, only this may call preview_leave.
    void (*ended)(void *context);
    void *context;

    bool waiting; // private, as is the link
    LIST_ENTRY(viewer) link;
};

// Borrows `viewer` until preview_leave, which must come before the service is destroyed.
void preview_join(struct service *service, struct viewer *viewer);
void preview_leave(struct viewer *viewer);

// For the service itself. The frame has been committed, and may lose its input.
void preview_offer(struct ticket *frame);
void preview_end(struct service *service, const struct store_key *key);

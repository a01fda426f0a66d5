// The insides of the service's calls about classes. For the loop's thread.
//
// teaching.c has those calls. naming.c gets the picture of a track that is to be an example, and
// gives the track its new class.
#pragma once

#include "sessions/curator.h"

// What a ticket about a class holds beside the rest. It goes with the ticket.
struct lesson_plan {
    char label[SERVICE_MAX_LABEL + 1];
    double box[4];                                  // in the pixels of an image that was sent
    struct specimen specimen;                       // that is added
    int example_id;                                 // that is deleted; 0 for all of the class
    int doomed[SERVICE_MAX_EXAMPLES], doomed_count; // the ids that are yet to go
    void (*change)(struct ticket *);                // when its turn comes
    void (*pictured)(struct ticket *);
    uv_timer_t *patience; // while other replicas are asked for a picture
};

void naming_listen(struct service *service);

// Fills in the specimen's picture, from track ticket->track_id of the session ticket->key, and
// calls `then`, failed or not.
void naming_find_picture(struct ticket *ticket, void (*then)(struct ticket *));

// Gives that track the specimen's class, if its session can be written now, and answers the ticket.
void naming_finish(struct ticket *ticket);

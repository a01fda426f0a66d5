// What a store costs a frame. As the daemon does for a session that has been idle, each frame loads
// the state and commits a new one with its reply. Every tenth also has an event.
//
// Usage: store-time PLACE, which is as for --state
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "sessions/events.h"
#include "sessions/state.h"
#include "sessions/store/store.h"

enum {
    TRACKS = 20,
    INSTANCE_BYTES = 500, // of a reply: a box, a label and the run lengths of a mask
    CROWD = 64,
    RUN_MS = 2000,
    MAX_FRAMES = 1 << 20,
};

struct run {
    struct store *store;
    struct buffer state, reply;
    double end_ms, times_ms[MAX_FRAMES];
    int frames, running;
};

struct client {
    struct run *run;
    struct store_op op;
    double began_ms;
};

static void check(bool ok, const struct status *status) {
    if (!ok) {
        fprintf(stderr, "store-time: %s\n", status->detail);
        exit(EXIT_FAILURE);
    }
}

static void make_frame(struct run *run) {
    struct engine_info model = {.heads = (char[65]){0}, .min_score = 0.5f};
    struct random random = {1};
    struct status status;
    struct state state;
    state_init(&state, &model);
    check(tracks_copy(&state.tracks, &(struct tracks){0}, TRACKS, &status), &status);
    for (int i = 0; i < TRACKS; i++) {
        struct track *track = tracks_start(&state.tracks, 0);
        track->summary.frames = 1;
        track->has_embedding = true;
        for (int k = 0; k < ENGINE_EMBEDDING_SIZE; k++)
            track->embedding[k] = random_uniform(&random, -1, 1);
    }
    check(state_encode(&state, &model, &run->state, &status), &status);
    state_fini(&state);
    while (run->reply.size < (size_t)TRACKS * INSTANCE_BYTES)
        buffer_printf(&run->reply, "%c", '0' + random_below(&random, 64));
}

// Every frame changes every track, which matters to a store that writes only what has changed.
static void write_state(struct store_op *op, const struct buffer *state) {
    buffer_append(&op->state, state->data, state->size);
    for (size_t i = 0; i < op->state.size; i += 256)
        op->state.data[i] = (uint8_t)op->record.version;
    op->record.expires_at_ms = clock_utc_ms() + 60000;
}

static void step(void *context) {
    struct client *client = context;
    struct run *run = client->run;
    struct store_op *op = &client->op;
    double now_ms = clock_steady_ms();
    check(op->status.code == STATUS_OK, &op->status);
    store_op_fini(op);
    if (op->verb == STORE_COMMIT && run->frames < MAX_FRAMES)
        run->times_ms[run->frames++] = now_ms - client->began_ms;

    if (op->verb == STORE_DELETE) {
        run->running--;
        return;
    }
    if (op->verb == STORE_LOAD) {
        op->verb = STORE_COMMIT;
        op->reply = &run->reply;
        op->serial = op->record.version;
        write_state(op, &run->state);
        if (op->serial % 10 == 0)
            events_add(&op->events, op->key.id, EVENT_TRACK_STARTED,
                       json_pack("{s:s%}", "rest", run->reply.data, (size_t)150));
    } else {
        op->verb = now_ms < run->end_ms ? STORE_LOAD : STORE_DELETE;
        op->reply = NULL;
        client->began_ms = now_ms;
    }
    op->now_ms = 0;
    store_submit(run->store, op);
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Returns frames a second, and leaves their times sorted.
static double measure(struct run *run, int sessions) {
    static struct client clients[CROWD];
    double start_ms = clock_steady_ms();
    run->end_ms = start_ms + RUN_MS;
    run->frames = 0;
    for (run->running = 0; run->running < sessions; run->running++) {
        struct client *client = &clients[run->running];
        *client = (struct client){run, {step, client, STORE_CREATE, .key.owner = "store-time"}, 0};
        snprintf(client->op.key.id, sizeof client->op.key.id, "%d-%d", getpid(), run->running);
        write_state(&client->op, &run->state);
        store_submit(run->store, &client->op);
    }
    while (run->running > 0)
        uv_run(store_loop(run->store), UV_RUN_ONCE);
    double elapsed_ms = clock_steady_ms() - start_ms;
    qsort(run->times_ms, (size_t)run->frames, sizeof *run->times_ms, by_size);
    return run->frames * 1000 / elapsed_ms;
}

int main(int count, char **arguments) {
    static struct run run;
    struct status status = {STATUS_INVALID, "name one store, as for --state"};
    check(count == 2, &status);
    struct store_config config = {arguments[1], 10000, 256 << 20, 1 << 30,
                                  .max_lane_bytes = 8 << 20};
    run.store = store_open(uv_default_loop(), &config, &status);
    check(run.store != NULL, &status);
    make_frame(&run);
    measure(&run, 1);
    printf("  %zu + %zu bytes; one session: median %.2f ms, p99 %.2f ms; ", run.state.size,
           run.reply.size, run.times_ms[run.frames / 2], run.times_ms[run.frames * 99 / 100]);
    printf("%d sessions: %.0f frames a second\n", CROWD, measure(&run, CROWD));
    store_close(run.store);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    buffer_fini(&run.state);
    buffer_fini(&run.reply);
    return EXIT_SUCCESS;
}

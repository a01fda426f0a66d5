// Each claim asks at its own uneven pace, so the cameras of a replica that dies are shared out
// among the others, rather than all going to the first to look.
#include "sessions/store/lease.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/random.h"

enum { SHORTEST_PAUSE_MS = 1000, LONGEST_PAUSE_MS = 2000 };

static const struct kind {
    int64_t held_ms, kept_ms;
    int64_t holder; // if all processes hold it together, and so none gives it up
} kinds[] = {
    [LEASE_VIDEO] = {LEASE_LAPSE_MS, LEASE_LAPSE_MS, 0},
    [LEASE_CAMERA] = {LEASE_LAPSE_MS, LEASE_LAPSE_MS, 0},
    [LEASE_WEBHOOK] = {LEASE_LAPSE_MS, 7 * 24 * 3600 * 1000, 0},
    [LEASE_FRAMES] = {60000, 60000, 1},
};

struct lease {
    struct store *store;
    struct lease_terms terms;
    struct lease_news news;
    double asked_ms, lapses_ms; // on the steady clock
    struct random random;
    uv_timer_t timer;
    // Two, so that giving up never waits, and comes before this process's next claim.
    struct store_op ask, give_up;
    void (*ended)(void *context);
    bool is_over;
    int holders; // the timer and the operations
};

static void let_go(struct lease *lease) {
    if (--lease->holders == 0)
        free(lease);
}

static void submit(struct lease *lease, struct store_op *op, bool wanted, void (*done)(void *)) {
    const struct lease_terms *terms = &lease->terms;
    const struct kind *kind = &kinds[terms->kind];
    *op = (struct store_op){.verb = STORE_LEASE,
                            .key = terms->key,
                            .holder = kind->holder,
                            .lease = {terms->kind, wanted ? kind->held_ms : 0, kind->kept_ms},
                            .done = done,
                            .context = lease};
    if (lease->news.held && terms->write_note)
        terms->write_note(&op->state, terms->context);
    if (op->state.failed) // the last note stays
        buffer_fini(&op->state);
    lease->holders++;
    store_submit(lease->store, op);
}

static void on_answer(void *context);

static void ask(uv_timer_t *timer) {
    struct lease *lease = timer->data;
    lease->asked_ms = clock_steady_ms();
    submit(lease, &lease->ask, !lease->terms.wants || lease->terms.wants(lease->terms.context),
           on_answer);
}

static void on_answer(void *context) {
    struct lease *lease = context;
    struct lease_news *news = &lease->news;
    const struct store_op *op = &lease->ask;
    bool answered = op->status.code == STATUS_OK || op->status.code == STATUS_CONFLICT;
    if (answered) {
        news->since = op->serial;
        news->held = op->status.code == STATUS_OK && op->lease.held_ms > 0;
        lease->lapses_ms = lease->asked_ms + (double)op->lease.held_ms;
    } else {
        news->held &= clock_steady_ms() < lease->lapses_ms;
    }
    news->status = op->status;
    news->note = answered && op->found.size > 0 ? (const char *)op->found.data : "";
    if (!lease->is_over) {
        int spread_ms = random_below(&lease->random, LONGEST_PAUSE_MS - SHORTEST_PAUSE_MS);
        uv_timer_start(&lease->timer, ask, SHORTEST_PAUSE_MS + spread_ms, 0);
        lease->terms.heard(news, lease->terms.context);
    }
    store_op_fini(&lease->ask);
    let_go(lease);
}

struct lease *lease_begin(struct store *store, const struct lease_terms *terms,
                          struct status *status) {
    struct lease *lease = malloc(sizeof *lease);
    if (!lease) {
        FAIL_MEMORY(status);
        return NULL;
    }
    *lease = (struct lease){store, *terms, .random = {uv_hrtime()}, .holders = 1};
    uv_timer_init(store_loop(store), &lease->timer);
    lease->timer.data = lease;
    ask(&lease->timer);
    return lease;
}

static void on_given_up(void *context) {
    struct lease *lease = context;
    store_op_fini(&lease->give_up);
    if (lease->ended)
        lease->ended(lease->terms.context);
    let_go(lease);
}

static void on_closed(uv_handle_t *timer) {
    let_go(timer->data);
}

void lease_end(struct lease *lease, void (*ended)(void *context)) {
    lease->is_over = true;
    lease->ended = ended;
    uv_close((uv_handle_t *)&lease->timer, on_closed);
    if (kinds[lease->terms.kind].holder == 0)
        submit(lease, &lease->give_up, false, on_given_up);
}

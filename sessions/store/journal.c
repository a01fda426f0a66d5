// One read is under way at a time. The store's hints make it prompt, and a timer makes it certain.
#include "sessions/store/journal.h"

#include <stdlib.h>

enum { LOOK_EVERY_MS = 100 };

struct journal {
    struct store *store;
    struct store_journal marks;
    LIST_HEAD(, journal_reader) readers;
    TAILQ_HEAD(, journal_waiter) waiters; // by round
    uv_timer_t timer;
    struct store_op read;
    uint64_t round; // reads begun
    bool reading, again;
};

static void report_losses(struct journal *journal, const struct store_journal *before) {
    const struct store_journal *now = &journal->marks;
    bool wiped = before->born != 0 && before->born != now->born;
    for (struct journal_reader *reader = LIST_FIRST(&journal->readers), *next; reader;
         reader = next) {
        next = LIST_NEXT(reader, link);
        if (wiped || now->dropped[reader->lane] > before->latest)
            reader->lose(wiped, reader->context);
    }
}

static void hand_out(struct journal *journal, const struct store_op *read) {
    struct store_journal before = journal->marks;
    journal->marks = read->journal;
    journal->marks.latest = before.latest;
    report_losses(journal, &before);
    for (size_t i = 0; i < read->entry_count; i++) {
        const struct store_entry *entry = &read->entries[i];
        for (struct journal_reader *reader = LIST_FIRST(&journal->readers), *next; reader;
             reader = next) {
            next = LIST_NEXT(reader, link);
            if (reader->lane == entry->lane)
                reader->take(entry, (const char *)read->found.data + entry->start, reader->context);
        }
    }
    journal->marks.latest = read->journal.latest;
}

static void on_read(void *context) {
    struct journal *journal = context;
    struct status status = journal->read.status;
    if (status.code == STATUS_OK)
        hand_out(journal, &journal->read);
    bool has_more = status.code == STATUS_OK && journal->read.entry_count == STORE_JOURNAL_PAGE;
    store_op_fini(&journal->read);
    struct journal_waiter *waiter;
    while (!has_more && (waiter = TAILQ_FIRST(&journal->waiters)) &&
           waiter->round <= journal->round) {
        journal_stop_waiting(journal, waiter);
        waiter->done(&status, waiter->context);
    }
    journal->reading = false;
    if (has_more || journal->again)
        journal_poll(journal);
}

void journal_poll(struct journal *journal) {
    journal->again = journal->reading;
    if (journal->reading)
        return;
    journal->reading = true;
    journal->round++;
    journal->read = (struct store_op){.verb = STORE_READ_JOURNAL,
                                      .serial = journal->marks.latest,
                                      .done = on_read,
                                      .context = journal};
    store_submit(journal->store, &journal->read);
}

void journal_catch_up(struct journal *journal, struct journal_waiter *waiter) {
    waiter->round = journal->round + 1;
    TAILQ_INSERT_TAIL(&journal->waiters, waiter, link);
    journal_poll(journal);
}

void journal_stop_waiting(struct journal *journal, struct journal_waiter *waiter) {
    if (waiter->round > 0)
        TAILQ_REMOVE(&journal->waiters, waiter, link);
    waiter->round = 0;
}

bool journal_is_awaited(const struct journal *journal) {
    return !TAILQ_EMPTY(&journal->waiters);
}

static void on_timer(uv_timer_t *timer) {
    journal_poll(timer->data);
}

struct journal *journal_create(struct store *store, struct status *status) {
    struct journal *journal = calloc(1, sizeof *journal);
    if (!journal) {
        FAIL_MEMORY(status);
        return NULL;
    }
    journal->store = store;
    TAILQ_INIT(&journal->waiters);
    uv_timer_init(store_loop(store), &journal->timer);
    journal->timer.data = journal;
    uv_timer_start(&journal->timer, on_timer, 0, LOOK_EVERY_MS);
    return journal;
}

static void release(uv_handle_t *timer) {
    free(timer->data);
}

void journal_destroy(struct journal *journal) {
    if (journal)
        uv_close((uv_handle_t *)&journal->timer, release);
}

void journal_join(struct journal *journal, struct journal_reader *reader) {
    LIST_INSERT_HEAD(&journal->readers, reader, link);
}

void journal_leave(struct journal_reader *reader) {
    LIST_REMOVE(reader, link);
}

const struct store_journal *journal_marks(const struct journal *journal) {
    return &journal->marks;
}

static void on_posted(void *op) {
    store_op_fini(op);
    free(op);
}

void journal_post(struct journal *journal, struct store_op *content) {
    struct store_op *op = malloc(sizeof *op);
    if (!op || content->events.lines.failed || content->notice.failed) {
        store_op_fini(content);
        free(op);
        return;
    }
    *op = *content;
    op->verb = STORE_POST;
    op->done = on_posted;
    op->context = op;
    store_submit(journal->store, op);
}

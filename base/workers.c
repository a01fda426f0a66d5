// Two lists under one lock: lanes with tasks that wait for a thread, and tasks that wait for the
// loop.
#include "base/workers.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

struct workers {
    struct workers_config config;
    uv_async_t wake_loop;
    pthread_mutex_t lock; // guards what follows
    pthread_cond_t wake_thread;
    TAILQ_HEAD(, task_lane) waiting;
    struct task_lane common;
    struct task_list finished;
    bool stopping;
    int thread_count;
    pthread_t threads[];
};

static struct task_lane *lane_or_common(struct workers *workers, struct task_lane *lane) {
    return lane ? lane : &workers->common;
}

static struct task *take_task(struct workers *workers) {
    struct task_lane *lane = TAILQ_FIRST(&workers->waiting);
    struct task *task = TAILQ_FIRST(&lane->waiting);
    TAILQ_REMOVE(&lane->waiting, task, link);
    TAILQ_REMOVE(&workers->waiting, lane, link);
    if (!TAILQ_EMPTY(&lane->waiting))
        TAILQ_INSERT_TAIL(&workers->waiting, lane, link);
    task->waiting = false;
    lane->rank_reached = MAX(lane->rank_reached, task->rank);
    return task;
}

// Waits for work. Returns 0 only when there will be no more.
static int take_batch(struct workers *workers, struct task_list *batch, void **subjects) {
    pthread_mutex_lock(&workers->lock);
    while (TAILQ_EMPTY(&workers->waiting) && !workers->stopping)
        pthread_cond_wait(&workers->wake_thread, &workers->lock);
    int count = 0;
    while (count < workers->config.batch_size && !TAILQ_EMPTY(&workers->waiting)) {
        struct task *task = take_task(workers);
        TAILQ_INSERT_TAIL(batch, task, link);
        subjects[count++] = task->subject;
    }
    pthread_mutex_unlock(&workers->lock);
    return count;
}

static void hand_back(struct workers *workers, struct task_list *tasks) {
    pthread_mutex_lock(&workers->lock);
    TAILQ_CONCAT(&workers->finished, tasks, link);
    pthread_mutex_unlock(&workers->lock);
    uv_async_send(&workers->wake_loop);
}

static void *work(void *argument) {
    struct workers *workers = argument;
    pthread_setname_np(pthread_self(), workers->config.name);
    for (;;) {
        struct task_list batch = TAILQ_HEAD_INITIALIZER(batch);
        void *subjects[WORKERS_MAX_BATCH];
        int count = take_batch(workers, &batch, subjects);
        if (count == 0)
            return NULL;
        workers->config.run(workers->config.context, subjects, count);
        hand_back(workers, &batch);
    }
}

static void deliver(uv_async_t *handle) {
    struct workers *workers = handle->data;
    struct task_list finished = TAILQ_HEAD_INITIALIZER(finished);
    pthread_mutex_lock(&workers->lock);
    TAILQ_CONCAT(&finished, &workers->finished, link);
    pthread_mutex_unlock(&workers->lock);
    for (struct task *task = TAILQ_FIRST(&finished), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        task->done(task->subject);
    }
}

struct workers *workers_create(uv_loop_t *loop, const struct workers_config *config,
                               struct status *status) {
    struct workers *workers =
        calloc(1, sizeof *workers + (size_t)config->threads * sizeof(pthread_t));
    if (!workers) {
        FAIL_MEMORY(status);
        return NULL;
    }
    int error = uv_async_init(loop, &workers->wake_loop, deliver);
    if (error) {
        FAIL(status, STATUS_IO, "cannot watch the threads: %s", uv_strerror(error));
        free(workers);
        return NULL;
    }
    workers->wake_loop.data = workers;
    workers->config = *config;
    workers->config.batch_size = CLAMP(config->batch_size, 1, WORKERS_MAX_BATCH);
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->wake_thread, NULL);
    TAILQ_INIT(&workers->waiting);
    TAILQ_INIT(&workers->finished);

    for (; workers->thread_count < config->threads; workers->thread_count++) {
        error = pthread_create(&workers->threads[workers->thread_count], NULL, work, workers);
        if (error) {
            FAIL(status, STATUS_IO, "cannot start a thread: %s", strerror(error));
            workers_destroy(workers);
            return NULL;
        }
    }
    return workers;
}

static void release(uv_handle_t *handle) {
    struct workers *workers = handle->data;
    pthread_cond_destroy(&workers->wake_thread);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

void workers_destroy(struct workers *workers) {
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->wake_thread);
    pthread_mutex_unlock(&workers->lock);
    for (int i = 0; i < workers->thread_count; i++)
        pthread_join(workers->threads[i], NULL);
    deliver(&workers->wake_loop);
    uv_close((uv_handle_t *)&workers->wake_loop, release);
}

void workers_submit(struct workers *workers, struct task *task) {
    struct task_lane *lane = lane_or_common(workers, task->lane);
    pthread_mutex_lock(&workers->lock);
    if (TAILQ_EMPTY(&lane->waiting)) {
        TAILQ_INIT(&lane->waiting);
        TAILQ_INSERT_TAIL(&workers->waiting, lane, link);
    }
    struct task *before = TAILQ_LAST(&lane->waiting, task_list);
    while (before && before->rank > task->rank)
        before = TAILQ_PREV(before, task_list, link);
    if (before)
        TAILQ_INSERT_AFTER(&lane->waiting, before, task, link);
    else
        TAILQ_INSERT_HEAD(&lane->waiting, task, link);
    task->waiting = true;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->wake_thread);
}

bool workers_replace(struct workers *workers, struct task *older, struct task *newer) {
    pthread_mutex_lock(&workers->lock);
    bool replaced = older->waiting;
    if (replaced) {
        TAILQ_INSERT_BEFORE(older, newer, link);
        TAILQ_REMOVE(&lane_or_common(workers, older->lane)->waiting, older, link);
        older->waiting = false;
        newer->waiting = true;
    }
    pthread_mutex_unlock(&workers->lock);
    return replaced;
}

void workers_defer(struct workers *workers, struct task *task) {
    struct task_list alone = TAILQ_HEAD_INITIALIZER(alone);
    TAILQ_INSERT_TAIL(&alone, task, link);
    hand_back(workers, &alone);
}

uint64_t workers_rank_reached(struct workers *workers, struct task_lane *lane) {
    pthread_mutex_lock(&workers->lock);
    uint64_t rank = lane_or_common(workers, lane)->rank_reached;
    pthread_mutex_unlock(&workers->lock);
    return rank;
}

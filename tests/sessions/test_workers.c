#include <criterion/criterion.h>
#include <semaphore.h>
#include <string.h>

#include "base/macros.h"
#include "base/workers.h"

TestSuite(workers, .timeout = 60);

struct journal {
    sem_t begun, go_on;
    char text[32]; // each batch's letters, and a space
};

static void run(void *context, void *const *letters, int count) {
    struct journal *journal = context;
    size_t length = strlen(journal->text);
    if (length == 0) {
        sem_post(&journal->begun);
        sem_wait(&journal->go_on);
    }
    for (int i = 0; i < count; i++)
        journal->text[length++] = *(char *)letters[i];
    journal->text[length] = ' ';
}

static void cross_out(void *letter) {
    *(char *)letter = '-';
}

Test(workers, a_free_thread_takes_what_waits_by_rank) {
    uv_loop_t loop;
    struct status status;
    struct journal journal = {0};
    sem_init(&journal.begun, 0, 0);
    sem_init(&journal.go_on, 0, 0);
    uv_loop_init(&loop);
    struct workers *workers =
        workers_create(&loop, &(struct workers_config){"test", 1, 3, run, &journal}, &status);
    cr_assert(workers);

    char letters[] = "abcdefg";
    const uint64_t ranks[] = {1, 2, 3, 4, 2, 3, 3};
    struct task tasks[COUNT_OF(ranks)];
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        tasks[i] = (struct task){.done = cross_out, .subject = &letters[i], .rank = ranks[i]};
    workers_submit(workers, &tasks[0]);
    sem_wait(&journal.begun);
    for (int i = 1; i < 6; i++)
        workers_submit(workers, &tasks[i]);
    cr_assert_eq(workers_rank_reached(workers, NULL), 1);
    cr_assert(!workers_replace(workers, &tasks[0], &tasks[6]));
    cr_assert(workers_replace(workers, &tasks[2], &tasks[6]));
    sem_post(&journal.go_on);

    workers_destroy(workers);
    cr_assert_str_eq(journal.text, "a beg fd ");
    cr_assert_str_eq(letters, "--c----");
    uv_run(&loop, UV_RUN_DEFAULT);
    cr_assert_eq(uv_loop_close(&loop), 0);
}

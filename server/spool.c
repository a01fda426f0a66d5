// A body that goes to disk. It gathers in memory a megabyte at a time, and the request is suspended
// while libuv's pool writes that, so a slow disk holds up only its own uploads. The file has no
// name, so nothing is left behind however the daemon ends.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "server/problem.h"
#include "server/transport.h"

struct spool {
    struct request *request;
    uv_work_t work;

    // The pool's while the request is suspended.
    int file; // -1 before the first write, and once it is taken
    struct buffer bytes;
    int error;
};

static void write_bytes(uv_work_t *work) {
    struct spool *spool = work->data;
    if (spool->file < 0)
        spool->file = file_open_temporary();
    bool ok = spool->file >= 0;
    for (size_t done = 0; ok && done < spool->bytes.size;) {
        ssize_t count = write(spool->file, spool->bytes.data + done, spool->bytes.size - done);
        ok = count > 0;
        done += (size_t)count;
    }
    spool->error = ok ? 0 : errno;
}

static void on_written(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct spool *spool = work->data;
    struct request *request = spool->request;
    request->connection->spooling = false;
    request_resume(request);
    buffer_fini(&spool->bytes);
    if (spool->error)
        problem_refuse(request, STATUS_UNAVAILABLE, "spool_failed",
                       "cannot keep the upload in %.200s: %s; make room there, or set TMPDIR",
                       file_temporary_folder(), strerror(spool->error));
}

void spool_write(struct request *request) {
    struct spool *spool = request->spool;
    request->spooled_bytes += request->body.size;
    spool->bytes = request->body;
    request->body = (struct buffer){0};
    request->connection->spooling = true;
    request_suspend(request);
    uv_queue_work(request->http->events.loop, &spool->work, write_bytes, on_written);
}

void request_take_file(struct request *request, size_t max_bytes, const char *flag) {
    struct http *http = request->http;
    if (http->spool_count >= http->limits.max_files && !connections_drop_stalled_file(http)) {
        problem_refuse(request, STATUS_UNAVAILABLE, "too_many_videos",
                       "%d videos are under way; try again shortly, or raise --max-videos",
                       http->spool_count);
        return;
    }
    request->spool = malloc(sizeof *request->spool);
    if (!request->spool) {
        problem_refuse(request, STATUS_NO_MEMORY, NULL, "out of memory");
        return;
    }
    *request->spool = (struct spool){.request = request, .work.data = request->spool, .file = -1};
    request->limit = (struct body_limit){max_bytes, flag};
    http->spool_count++;
    request_resume(request);
}

int request_file(struct request *request) {
    int file = request->spool->file;
    request->spool->file = -1;
    if (file >= 0)
        lseek(file, 0, SEEK_SET);
    return file;
}

// Freeing gigabytes takes the file system a while.
static void close_file(uv_work_t *work) {
    const struct spool *spool = work->data;
    if (spool->file >= 0)
        close(spool->file);
}

static void on_closed(uv_work_t *work, int cancelled) {
    (void)cancelled;
    free(work->data);
}

void spool_destroy(struct request *request) {
    if (!request->spool)
        return;
    request->http->spool_count--;
    uv_queue_work(request->http->events.loop, &request->spool->work, close_file, on_closed);
}

// Each owner has a lane at the engine, and turns are the ranks within it. A frame's turn is one
// after its session's last, but never one that the engine has passed, so a session earns nothing by
// having been idle.
#include "sessions/batcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/replay.h"
#include "sessions/tracking/unknown.h"

static void run_engine(void *context, void *const *tickets, int count) {
    struct service *service = context;
    struct engine_job *jobs[WORKERS_MAX_BATCH];
    for (int i = 0; i < count; i++)
        jobs[i] = &((struct ticket *)tickets[i])->job;
    double start_ms = clock_steady_ms();
    if (service->replay)
        replay_run(service->replay, service->engine, jobs, count);
    else
        engine_run(service->engine, jobs, count);
    double model_ms = clock_steady_ms() - start_ms;
    statistics_count_batch(&service->statistics, count, model_ms);

    for (int i = 0; i < count; i++) {
        struct ticket *ticket = tickets[i];
        ticket->timing.queue_ms = start_ms - ticket->arrived_ms - ticket->timing.decode_ms;
        ticket->timing.model_ms = model_ms;
        ticket->reply.status = ticket->job.status;
    }
}

struct workers *batcher_create(uv_loop_t *loop, struct service *service, struct status *status) {
    struct workers_config config = {"visd-engine", 1, service->model->batch_size, run_engine,
                                    service};
    return workers_create(loop, &config, status);
}

static void name_image_failure(struct reply *reply) {
    if (reply->status.code == STATUS_INVALID)
        reply->code = "invalid_image";
}

// A video and a camera hold back by themselves, and a refusal would only cost them frames.
static bool charge_owner(struct ticket *ticket, size_t bytes) {
    struct accounts *accounts = &ticket->service->accounts;
    ticket->account = accounts_open(accounts, ticket->key.owner);
    if (!ticket->account)
        return FAIL_MEMORY(&ticket->reply.status);
    if (ticket->lock || ticket->from_source)
        return true;
    if (!account_reserve(accounts, ticket->account, bytes, &ticket->reply.status)) {
        ticket->reply.code = "key_limit";
        return false;
    }
    ticket->account_charge += bytes;
    return true;
}

bool batcher_admit(struct ticket *ticket, const struct image_source *source) {
    struct image_info *info = &ticket->info;
    ticket->source = *source;
    if (!image_probe(source, ticket->service->limits.max_pixels, info, &ticket->reply.status)) {
        name_image_failure(&ticket->reply);
        return false;
    }
    size_t decoded_bytes = (size_t)info->width * (size_t)info->height * 3;
    size_t bytes = MAX(decoded_bytes, info->memory_bytes);
    return charge_owner(ticket, bytes) && ticket_reserve(ticket, bytes);
}

static void prepare(struct ticket *ticket) {
    struct status *status = &ticket->reply.status;
    struct image *input = &ticket->input;
    double start_ms = clock_steady_ms();
    bool ok = image_init(input, input->width, input->height, status) &&
              image_load(&ticket->source, input, status) && recall_sketch(ticket);
    if (!ok)
        name_image_failure(&ticket->reply);
    else if (ticket->kind == TICKET_FRAME && !ticket->has_digest)
        ticket->has_digest = order_digest(&ticket->source, &ticket->digest, status);
    ticket->timing.decode_ms = clock_steady_ms() - start_ms;
}

bool batcher_prepare(struct ticket *ticket, void (*then)(struct ticket *)) {
    struct image *input = &ticket->input;
    engine_input_size(ticket->info.width, ticket->info.height, ticket->options.size, &input->width,
                      &input->height);
    size_t bytes = (size_t)input->width * (size_t)input->height * 3 + recall_bytes(ticket);
    if (!ticket_reserve(ticket, bytes))
        return false;
    ticket->input_charge = bytes;
    ticket_work(ticket, false, prepare, then);
    return true;
}

void batcher_undo(struct ticket *ticket) {
    image_fini(&ticket->input);
    frame_recall_fini(&ticket->recall);
    inquiry_fini(&ticket->inquiry);
    engine_job_fini(&ticket->job);
    service_release(ticket->service, ticket->input_charge);
    ticket->charge -= ticket->input_charge;
}

static void set_turn(struct ticket *ticket, uint64_t turn, void (*then)(struct ticket *)) {
    ticket->then = then;
    ticket->task = (struct task){
        .done = ticket_resume, .subject = ticket, .lane = &ticket->account->lane, .rank = turn};
}

static void aim(struct ticket *ticket) {
    const struct options *options = &ticket->options;
    ticket_update_model(ticket);
    ticket->job = (struct engine_job){
        .image = &ticket->input,
        .min_score =
            ticket->kind == TICKET_FRAME ? link_min_score(options) : (float)options->min_score,
        .wanted = options->classes,
        .tracks = ticket->inquiry.queries,
        .track_count = ticket->inquiry.count,
        .min_track_score = rovis_min_track_score(options),
        .tracks_answer_alone = options->track_answers == ANSWERS_OWN,
    };
    unknown_aim(&ticket->job, options, ticket->model, ticket->kind == TICKET_FRAME);
    if (ticket->catalog) {
        ticket->job.sought = ticket->catalog->sought;
        ticket->job.sought_count = ticket->catalog->sought_count;
    }
}

static void submit_job(struct ticket *ticket, uint64_t *turn, void (*then)(struct ticket *)) {
    uint64_t reached = workers_rank_reached(ticket->service->batcher, &ticket->account->lane);
    *turn = MAX(*turn, reached) + 1;
    set_turn(ticket, *turn, then);
    workers_submit(ticket->service->batcher, &ticket->task);
}

void batcher_submit(struct ticket *ticket, uint64_t *turn, void (*then)(struct ticket *)) {
    aim(ticket);
    submit_job(ticket, turn, then);
}

bool batcher_replace(struct ticket *older, struct ticket *newer) {
    aim(newer);
    set_turn(newer, older->task.rank, older->then);
    return workers_replace(newer->service->batcher, &older->task, &newer->task);
}

struct study_hall {
    struct example_views views;
    int submitted;
    void (*then)(struct ticket *);
};

// On a worker.
static void make_views(struct ticket *ticket) {
    struct specimen *specimen = ticket->studied;
    struct image picture = {0};
    memset(specimen->facts.heads, 0, SPECIMEN_HEADS_SIZE);
    if (image_decode(specimen->jpeg.data, specimen->jpeg.size,
                     (int64_t)EXAMPLE_MAX_SIDE * EXAMPLE_MAX_SIDE, &picture, &ticket->reply.status))
        example_views_init(&ticket->hall->views, &picture, specimen->facts.box, ticket->model,
                           specimen->studies, &ticket->reply.status);
    image_fini(&picture);
}

static void study_next_view(struct ticket *ticket) {
    struct study_hall *hall = ticket->hall;
    engine_job_fini(&ticket->job);
    if (!ticket_has_failed(ticket) && hall->submitted < EXAMPLE_VIEWS) {
        ticket->job = hall->views.jobs[hall->submitted++];
        submit_job(ticket, &ticket->account->image_turn, study_next_view);
        return;
    }
    if (!ticket_has_failed(ticket))
        memcpy(ticket->studied->facts.heads, ticket->model->heads, SPECIMEN_HEADS_SIZE);
    void (*then)(struct ticket *) = hall->then;
    example_views_fini(&hall->views);
    free(hall);
    ticket->hall = NULL;
    then(ticket);
}

void batcher_study(struct ticket *ticket, struct specimen *specimen,
                   void (*then)(struct ticket *)) {
    ticket->studied = specimen;
    if ((ticket->hall = calloc(1, sizeof *ticket->hall))) {
        ticket->hall->then = then;
        ticket_work(ticket, false, make_views, study_next_view);
    } else {
        FAIL_MEMORY(&ticket->reply.status);
        then(ticket);
    }
}

struct tracker_input batcher_findings(const struct ticket *ticket) {
    return (struct tracker_input){
        .instances = ticket->job.instances,
        .instance_count = ticket->job.instance_count,
        .image = &ticket->input,
        .width = ticket->info.width,
        .height = ticket->info.height,
        .options = &ticket->options,
        .model = ticket->model,
        .inquiry = &ticket->inquiry,
    };
}

bool batcher_write_reply(struct ticket *ticket) {
    struct reply *reply = &ticket->reply;
    reply->result.timing = ticket->timing;
    reply->result.timing.total_ms = clock_steady_ms() - ticket->arrived_ms;
    return result_write_json(&reply->result, ticket->kind == TICKET_FRAME ? ticket->key.id : NULL,
                             ticket->options.mask, &reply->json, &reply->status);
}

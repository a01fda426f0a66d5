// An example is pictured and studied first, so nothing is stored unless all of that succeeds. Then
// an owner's changes take turns: each reads the store, writes, and reads it again. So limits hold,
// and a class is in force when its request is answered.
#include "sessions/teaching.h"

#include <libavutil/avstring.h>
#include <libavutil/base64.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "sessions/batcher.h"
#include "sessions/values/json.h"

enum { MOST_DECODED_SIDE = 1440 };

static const double BOX_SLACK = 0.02; // of the image; a box may reach this far outside it

#define REFUSE(ticket, kind, name, ...)                                                            \
    ((ticket)->reply.code = (name), FAIL(&(ticket)->reply.status, kind, __VA_ARGS__))

static void answer_with(struct ticket *ticket, json_t *document) {
    json_write(document, &ticket->reply.json, &ticket->reply.status);
    ticket_answer(ticket);
}

// Answers a ticket that has failed, and says whether it had.
static bool has_ended(struct ticket *ticket) {
    if (ticket_has_failed(ticket))
        ticket_answer(ticket);
    return ticket_has_failed(ticket);
}

// The id that the ticket's label has, or else would get.
static int class_id_of(const struct ticket *ticket) {
    const json_t *labels = ticket->account->curator->labels;
    size_t place = 0;
    while (place < json_array_size(labels) &&
           strcasecmp(json_string_value(json_array_get(labels, place)), ticket->plan->label) != 0)
        place++;
    return CATALOG_FIRST_ID + (int)place;
}

static int count_examples(const struct curator *curator, int class_id) {
    int count = 0;
    for (int i = 0; i < curator->specimen_count; i++)
        count += curator->specimens[i]->facts.class_id == class_id;
    return count;
}

static bool is_utf8(const char *text, size_t length) {
    const uint8_t *next = (const uint8_t *)text, *end = next + length;
    for (int32_t code; next < end;)
        if (av_utf8_decode(&code, &next, end, AV_UTF8_FLAG_ACCEPT_NON_CHARACTERS) < 0)
            return false;
    return true;
}

static bool check_label(struct ticket *ticket, const char *label) {
    size_t length = strlen(label);
    bool sound = length > strspn(label, ".") && length <= SERVICE_MAX_LABEL && label[0] != ' ' &&
                 label[length - 1] != ' ' && is_utf8(label, length);
    for (const char *c = label; *c; c++)
        sound &= (uint8_t)*c >= ' ' && *c != 0x7f && *c != ',';
    if (!sound)
        return REFUSE(ticket, STATUS_INVALID, "invalid_label",
                      "a label is 1 to %d bytes of UTF-8, with no comma, no control character and "
                      "no space at either end",
                      SERVICE_MAX_LABEL);
    memcpy(ticket->plan->label, label, length + 1);
    return true;
}

static bool check_not_reserved(struct ticket *ticket) {
    const struct engine_info *model = ticket->service->model;
    const char *label = ticket->plan->label;
    bool reserved = strcasecmp(label, OPTIONS_UNKNOWN_LABEL) == 0;
    for (int i = 0; i < model->class_count; i++)
        reserved |= strcasecmp(label, model->classes[i].label) == 0;
    return !reserved || REFUSE(ticket, STATUS_INVALID, "reserved_label",
                               "\"%s\" is one of the model's own labels, which can be neither "
                               "taught nor forgotten",
                               label);
}

// A class that was taught before an upgrade brought its label can still be exported and forgotten.
static bool check_taught(struct ticket *ticket) {
    return count_examples(ticket->account->curator, class_id_of(ticket)) > 0 ||
           (check_not_reserved(ticket) &&
            REFUSE(ticket, STATUS_NOT_FOUND, "class_not_found",
                   "no class \"%s\" has been taught; GET /v1/classes lists them",
                   ticket->plan->label));
}

// NULL if the request has been answered.
static struct ticket *begin(struct service *service, const char *owner, const char *label,
                            bool writes, struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_READ, to);
    if (!ticket)
        return NULL;
    ticket->key = store_key_of(owner, "");
    if (!(ticket->plan = calloc(1, sizeof *ticket->plan)))
        FAIL_MEMORY(&ticket->reply.status);
    else if (writes && service->draining)
        reply_fail_draining(&ticket->reply);
    else
        check_label(ticket, label);
    return has_ended(ticket) ? NULL : ticket;
}

// ---- Reading ----

static void list_classes(struct ticket *ticket) {
    if (has_ended(ticket))
        return;
    const struct engine_info *model = ticket->model;
    json_t *classes = json_array();
    for (int i = 0; i < model->class_count; i++) {
        int id = model->classes[i].id;
        if (class_is_forgotten(model, i))
            continue;
        json_t *class = json_pack("{s:i, s:s}", "class_id", id, "label", model->classes[i].label);
        if (class_is_taught(model, id))
            class = json_put(class, "examples",
                             json_integer(count_examples(ticket->account->curator, id)));
        classes = json_push(classes, class);
    }
    answer_with(ticket, json_pack("{s:o}", "classes", classes));
}

void service_classes(struct service *service, const char *owner, struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_READ, to);
    if (!ticket)
        return;
    ticket->key = store_key_of(owner, "");
    curator_await(ticket, false, list_classes);
}

static json_t *describe_picture(const struct specimen *specimen) {
    int size = (int)specimen->jpeg.size, room = AV_BASE64_SIZE(size);
    char *data = malloc(room);
    json_t *image =
        json_pack("{s:i, s:o, s:i, s:i, s:s}", "id", specimen->id, "file_name",
                  json_sprintf("%d.jpg", specimen->id), "width", specimen->facts.width, "height",
                  specimen->facts.height, "data",
                  data ? av_base64_encode(data, room, specimen->jpeg.data, size) : NULL);
    free(data);
    return image;
}

// Its mask is its box.
static json_t *describe_annotation(const struct specimen *specimen) {
    const struct specimen_facts *facts = &specimen->facts;
    double left = round((double)facts->box.left * facts->width);
    double top = round((double)facts->box.top * facts->height);
    double right = round((double)facts->box.right * facts->width);
    double bottom = round((double)facts->box.bottom * facts->height);
    return json_pack("{s:i, s:i, s:i, s:[ffff], s:[[ffffffff]], s:f, s:i}", "id", specimen->id,
                     "image_id", specimen->id, "category_id", facts->class_id, "bbox", left, top,
                     right - left, bottom - top, "segmentation", left, top, right, top, right,
                     bottom, left, bottom, "area", (right - left) * (bottom - top), "iscrowd", 0);
}

static const char *label_of(const struct curator *curator, int class_id) {
    return json_string_value(json_array_get(curator->labels, class_id - CATALOG_FIRST_ID));
}

static void export_examples(struct ticket *ticket) {
    if (ticket_has_failed(ticket) || !check_taught(ticket)) {
        ticket_answer(ticket);
        return;
    }
    const struct curator *curator = ticket->account->curator;
    int class_id = class_id_of(ticket);
    json_t *images = json_array(), *annotations = json_array();
    for (int i = 0; i < curator->specimen_count; i++) {
        if (curator->specimens[i]->facts.class_id != class_id)
            continue;
        images = json_push(images, describe_picture(curator->specimens[i]));
        annotations = json_push(annotations, describe_annotation(curator->specimens[i]));
    }
    answer_with(ticket, json_pack("{s:[{s:i, s:s}], s:o, s:o}", "categories", "id", class_id,
                                  "name", label_of(curator, class_id), "annotations", annotations,
                                  "images", images));
}

void service_examples(struct service *service, const char *owner, const char *label,
                      struct reply_to to) {
    struct ticket *ticket = begin(service, owner, label, false, to);
    if (ticket)
        curator_await(ticket, true, export_examples);
}

// ---- Taking turns ----

static void next_change(struct curator *curator) {
    struct ticket *ticket = TAILQ_FIRST(&curator->changes);
    curator->changing = ticket != NULL;
    if (!ticket)
        return;
    TAILQ_REMOVE(&curator->changes, ticket, link);
    curator_await(ticket, true, ticket->plan->change);
}

static void take_turn(struct ticket *ticket, void (*change)(struct ticket *)) {
    if (has_ended(ticket))
        return;
    struct curator *curator = ticket->account->curator;
    ticket->plan->change = change;
    TAILQ_INSERT_TAIL(&curator->changes, ticket, link);
    if (!curator->changing)
        next_change(curator);
}

static void end_turn(struct ticket *ticket) {
    ticket_answer(ticket);
    next_change(ticket->account->curator);
}

static void fail_write(struct ticket *ticket, const struct status *status) {
    ticket->reply.status = *status;
    ticket->reply.code = status->code == STATUS_UNAVAILABLE ? "store_unavailable"
                         : status->code == STATUS_TOO_LARGE ? "too_many_examples"
                                                            : NULL;
    ticket->account->curator->stale = true; // it may have taken effect
    end_turn(ticket);
}

// ---- Adding ----

static bool check_room(struct ticket *ticket) {
    const struct curator *curator = ticket->account->curator;
    int class_id = class_id_of(ticket);
    if (count_examples(curator, class_id) >= SERVICE_MAX_CLASS_EXAMPLES ||
        curator->specimen_count >= SERVICE_MAX_EXAMPLES)
        return REFUSE(ticket, STATUS_TOO_LARGE, "too_many_examples",
                      "a class may have %d examples, and all classes together %d; delete some, or "
                      "use visd train --learn classes",
                      SERVICE_MAX_CLASS_EXAMPLES, SERVICE_MAX_EXAMPLES);
    return class_id < CATALOG_FIRST_ID + SERVICE_MAX_LABELS ||
           REFUSE(ticket, STATUS_TOO_LARGE, "too_many_labels",
                  "%d labels have been taught, counting forgotten ones; use one of those again",
                  SERVICE_MAX_LABELS);
}

// The example is stored, so a failure to read it back is none of the request's.
static void added(struct ticket *ticket) {
    struct curator *curator = ticket->account->curator;
    ticket->reply = (struct reply){.created = true, .json = ticket->reply.json};
    if (ticket->track_id > 0)
        naming_finish(ticket);
    else
        ticket_answer(ticket);
    next_change(curator);
}

static void on_example_written(const struct status *status, int64_t version, void *ticket) {
    (void)version;
    if (status->code == STATUS_OK)
        curator_await(ticket, true, added);
    else
        fail_write(ticket, status);
}

static void add(struct ticket *ticket);

static void on_labels_written(const struct status *status, int64_t version, void *context) {
    (void)version;
    struct ticket *ticket = context;
    const struct specimen *specimen = &ticket->plan->specimen;
    if (status->code == STATUS_OK)
        curator_store(ticket->account->curator, specimen->id, specimen, 0, on_example_written,
                      ticket);
    else if (status->code == STATUS_CONFLICT) // another replica was first
        curator_await(ticket, true, add);
    else
        fail_write(ticket, status);
}

// A class that has no examples takes the spelling that is given now.
static bool write_labels(struct ticket *ticket, struct buffer *text) {
    const struct curator *curator = ticket->account->curator;
    struct specimen *specimen = &ticket->plan->specimen;
    specimen->id = curator->last_example_id + 1;
    specimen->facts.class_id = class_id_of(ticket);
    size_t place = specimen->facts.class_id - CATALOG_FIRST_ID;
    bool is_new = count_examples(curator, specimen->facts.class_id) == 0;
    json_t *labels = json_array();
    for (size_t i = 0; i < MAX(json_array_size(curator->labels), place + 1); i++)
        labels = json_push(labels, i == place && is_new
                                       ? json_string(ticket->plan->label)
                                       : json_incref(json_array_get(curator->labels, i)));
    return json_write(json_pack("{s:i, s:i, s:o}", "version", CURATOR_LABELS_VERSION,
                                "last_example_id", specimen->id, "labels", labels),
                      text, &ticket->reply.status);
}

// Before the example is stored, since a request that fails will be sent again.
static bool write_receipt(struct ticket *ticket) {
    const struct curator *curator = ticket->account->curator;
    const struct specimen *specimen = &ticket->plan->specimen;
    int class_id = specimen->facts.class_id, others = count_examples(curator, class_id);
    buffer_fini(&ticket->reply.json);
    return json_write(json_pack("{s:i, s:s, s:i, s:i}", "class_id", class_id, "label",
                                others > 0 ? label_of(curator, class_id) : ticket->plan->label,
                                "example_id", specimen->id, "examples", others + 1),
                      &ticket->reply.json, &ticket->reply.status);
}

static void add(struct ticket *ticket) {
    struct buffer text = {0};
    if (!ticket_has_failed(ticket) && check_room(ticket) && write_labels(ticket, &text) &&
        write_receipt(ticket))
        records_write(ticket->service,
                      &(struct record){ticket->key.owner, CURATOR_LABELS_RECORD, text.data,
                                       text.size, ticket->account->curator->labels_version},
                      0, on_labels_written, ticket);
    else
        end_turn(ticket);
    buffer_fini(&text);
}

static void studied(struct ticket *ticket) {
    take_turn(ticket, add);
}

static void pictured(struct ticket *ticket) {
    if (!has_ended(ticket))
        batcher_study(ticket, &ticket->plan->specimen, studied);
}

static bool check_box(struct ticket *ticket) {
    const double *box = ticket->plan->box;
    double width = ticket->info.width, height = ticket->info.height;
    return (box[2] > 0 && box[3] > 0 && box[0] >= -BOX_SLACK * width &&
            box[1] >= -BOX_SLACK * height && box[0] + box[2] <= (1 + BOX_SLACK) * width &&
            box[1] + box[3] <= (1 + BOX_SLACK) * height) ||
           REFUSE(
               ticket, STATUS_INVALID, "invalid_box",
               "box must be x,y,width,height in pixels, not empty, and within the image, which is "
               "%dx%d",
               ticket->info.width, ticket->info.height);
}

// On a worker.
static void cut_from_image(struct ticket *ticket) {
    struct status *status = &ticket->reply.status;
    const double *given = ticket->plan->box;
    double width = ticket->info.width, height = ticket->info.height;
    double scale = fmin(1, MOST_DECODED_SIDE / fmax(width, height));
    struct box box = {(float)(given[0] / width), (float)(given[1] / height),
                      (float)((given[0] + given[2]) / width),
                      (float)((given[1] + given[3]) / height)};
    const char *code = "invalid_image";
    if (image_init(&ticket->input, (int)ceil(width * scale), (int)ceil(height * scale), status) &&
        image_load(&ticket->source, &ticket->input, status)) {
        code = "invalid_box";
        specimen_cut(&ticket->plan->specimen, &ticket->input, ticket->info.width,
                     ticket->info.height, box_intersect(box, (struct box){0, 0, 1, 1}), status);
    }
    ticket->reply.code = status->code == STATUS_INVALID ? code : NULL;
    image_fini(&ticket->input);
}

static void get_picture(struct ticket *ticket) {
    if (ticket_has_failed(ticket) || !check_room(ticket))
        ticket_answer(ticket);
    else if (ticket->track_id > 0)
        naming_find_picture(ticket, pictured);
    else
        ticket_work(ticket, false, cut_from_image, pictured);
}

static bool check_example(struct ticket *ticket, const struct example_request *example) {
    const struct engine_info *model = ticket->service->model;
    if (!model->is_teachable || !model_leaves_ids(model))
        return REFUSE(ticket, STATUS_INVALID, "not_teachable", "%s", TAUGHT_NEEDS);
    if (!example->session) {
        memcpy(ticket->plan->box, example->box, sizeof example->box);
        return batcher_admit(ticket, &example->image) && check_box(ticket);
    }
    if (!service_check_id(example->session, &ticket->reply.status)) {
        ticket->reply.code = "invalid_session_id";
        return false;
    }
    ticket->key = store_key_of(ticket->key.owner, example->session);
    ticket->track_id = example->track_id;
    return example->track_id > 0 ||
           REFUSE(ticket, STATUS_INVALID, "invalid_parameter", "track_id must be 1 or more");
}

void service_teach(struct service *service, const char *owner, const char *label,
                   const struct example_request *example, struct reply_to to) {
    struct ticket *ticket = begin(service, owner, label, true, to);
    if (!ticket)
        return;
    if (check_not_reserved(ticket) && check_example(ticket, example) &&
        ticket_reserve(ticket,
                       sizeof *ticket->plan +
                           sizeof(char[EXAMPLE_VIEWS][EXAMPLE_VIEW_SIDE][EXAMPLE_VIEW_SIDE][3])))
        curator_await(ticket, true, get_picture);
    else
        ticket_answer(ticket);
}

// ---- Deleting ----

static void on_deleted(const struct status *status, int64_t version, void *context) {
    (void)version;
    struct ticket *ticket = context;
    struct lesson_plan *plan = ticket->plan;
    if (status->code != STATUS_OK) {
        fail_write(ticket, status);
    } else if (--plan->doomed_count > 0) {
        curator_store(ticket->account->curator, plan->doomed[plan->doomed_count - 1], NULL,
                      STORE_ANY_VERSION, on_deleted, ticket);
    } else {
        ticket->account->curator->stale = true;
        end_turn(ticket);
    }
}

static bool list_doomed(struct ticket *ticket) {
    const struct curator *curator = ticket->account->curator;
    struct lesson_plan *plan = ticket->plan;
    int class_id = class_id_of(ticket);
    for (int i = 0; i < curator->specimen_count; i++)
        if (curator->specimens[i]->facts.class_id == class_id &&
            (plan->example_id == 0 || plan->example_id == curator->specimens[i]->id))
            plan->doomed[plan->doomed_count++] = curator->specimens[i]->id;
    return plan->doomed_count > 0 ||
           REFUSE(ticket, STATUS_NOT_FOUND, "example_not_found", "\"%s\" has no example %d",
                  plan->label, plan->example_id);
}

static void forget(struct ticket *ticket) {
    const struct lesson_plan *plan = ticket->plan;
    if (!ticket_has_failed(ticket) && check_taught(ticket) && list_doomed(ticket))
        curator_store(ticket->account->curator, plan->doomed[plan->doomed_count - 1], NULL,
                      STORE_ANY_VERSION, on_deleted, ticket);
    else
        end_turn(ticket);
}

static void line_up_to_forget(struct ticket *ticket) {
    take_turn(ticket, forget);
}

void service_forget(struct service *service, const char *owner, const char *label, int example_id,
                    struct reply_to to) {
    struct ticket *ticket = begin(service, owner, label, true, to);
    if (!ticket)
        return;
    ticket->plan->example_id = example_id;
    curator_await(ticket, false, line_up_to_forget);
}

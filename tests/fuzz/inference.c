// Requests to /v2, with "\n\n" between them. Each is a line of JSON and then its tensors' bytes,
// and is read directly first, since that is quick. The tensors of a reply must fit their shapes.
#include <libavutil/intreadwrite.h>
#include <stdlib.h>
#include <string.h>

#include "server/inference.h"
#include "sessions/values/options.h"
#include "tests/fuzz/daemon.h"

enum { MAX_REQUESTS = 4 };

// Takes a binary tensor off `tensors`, and returns the number of its elements.
static size_t take_tensor(struct fuzz_input *tensors, const char *type, size_t size) {
    size_t count = 0, at = 0;
    REQUIRE(size <= tensors->size);
    for (; at < size; count++)
        at += strcmp(type, "BYTES") == 0   ? 4 + AV_RL32(tensors->data + at)
              : strcmp(type, "INT64") == 0 ? 8
                                           : 4;
    REQUIRE(at == size);
    *tensors = (struct fuzz_input){tensors->data + size, tensors->size - size};
    return count;
}

static void check_reply(const struct buffer *reply, int output_count) {
    struct fuzz_input body = {reply->data, reply->size};
    char *head = fuzz_text(fuzz_take(&body, "\r\n\r\n"));
    const char *length = strstr(head, INFERENCE_JSON_LENGTH ": ");
    size_t json_size = length ? strtoul(strchr(length, ' '), NULL, 10) : body.size;
    json_t *document = json_loadb((const char *)body.data, json_size, 0, NULL);
    const json_t *outputs = json_object_get(document, "outputs");
    REQUIRE(json_array_size(outputs) == (size_t)output_count);
    struct fuzz_input tensors = {body.data + json_size, body.size - json_size};
    for (int i = 0; i < output_count; i++) {
        const char *type;
        json_t *shape, *elements = NULL;
        int bytes = 0;
        REQUIRE(json_unpack(json_array_get(outputs, (size_t)i), "{s:s, s:o, s?o, s?{s:i}}",
                            "datatype", &type, "shape", &shape, "data", &elements, "parameters",
                            "binary_data_size", &bytes) == 0);
        size_t expected = (size_t)(json_integer_value(json_array_get(shape, 0)) *
                                   MAX(json_integer_value(json_array_get(shape, 1)), 1));
        REQUIRE(json_array_size(elements) + take_tensor(&tensors, type, (size_t)bytes) == expected);
    }
    REQUIRE(tensors.size == 0);
    json_decref(document);
    free(head);
}

static bool post(const struct buffer *body, size_t json_size, int output_count) {
    struct client client = client_open();
    struct buffer request = {0};
    buffer_printf(&request,
                  "POST /v2/models/visd/infer HTTP/1.1\r\nHost: localhost\r\n"
                  "Content-Length: %zu\r\n" INFERENCE_JSON_LENGTH ": %zu\r\n\r\n",
                  body->size, json_size);
    buffer_append(&request, body->data, body->size);
    client_send(&client, &request);
    int code = client_status(&client);
    REQUIRE(code != 0);
    if (code == 200)
        check_reply(&client.received, output_count);
    client_close(&client);
    return code == 200;
}

static bool is_quick(const struct inference *inference) {
    double size = json_number_value(json_object_get(inference->changes, "size"));
    return (inference->session[0] && !inference->starts) || (size > 0 && size <= DAEMON_MAX_SIZE);
}

FUZZ_TARGET(inference) {
    struct inference requests[MAX_REQUESTS] = {0};
    struct fuzz_input input = {data, size};
    bool ok = true;
    for (int i = 0; i < MAX_REQUESTS && input.size > 0; i++) {
        struct fuzz_input tensors = fuzz_take(&input, "\n\n"), json = fuzz_take(&tensors, "\n");
        struct buffer body = {0};
        struct status status;
        buffer_append(&body, json.data, json.size);
        buffer_append(&body, tensors.data, tensors.size);
        ok &= fuzz_verdict(inference_read(&requests[i], &body, json.size, &status), &status) &&
              is_quick(&requests[i]) && post(&body, json.size, requests[i].output_count);
        REQUIRE(!requests[i].session[0] || service_is_id(requests[i].session));
        buffer_fini(&body);
    }
    for (int i = 0; i < MAX_REQUESTS; i++) {
        if (requests[i].starts && requests[i].session[0]) {
            service_delete(daemon_service(), SERVICE_DEFAULT_OWNER, requests[i].session,
                           daemon_ignore());
            daemon_settle();
        }
        inference_fini(&requests[i]);
    }
    return ok;
}

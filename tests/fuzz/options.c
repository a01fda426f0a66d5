// Each line changes one session's options: it is JSON, or else a query, which may also hold a
// frame's parameters and `types`. Whatever is accepted can be shown, sent back, stored and
// exported.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "sessions/events.h"
#include "sessions/export.h"
#include "sessions/values/json.h"
#include "sessions/values/options.h"
#include "sessions/values/order.h"
#include "sessions/values/regions.h"
#include "tests/fuzz/fuzz.h"

static bool read_query(char *query, json_t *changes, struct status *status) {
    struct frame_request frame = {0};
    struct order_claim claim;
    unsigned types;
    bool ok = true;
    for (char *text; ok && (text = strsep(&query, "&"));) {
        const char *name = strsep(&text, "=");
        if (strcmp(name, "types") == 0 && text)
            ok = event_types_parse(text, &types, status);
        else if (options_is_known(name) || strlen(name) > strlen("time_ms"))
            ok = options_parse(changes, name, text, OPTIONS_SESSION, status);
        else
            ok = frame_request_parse(&frame, name, text, status);
    }
    return ok && order_claim_init(&claim, &frame, status);
}

static bool change(struct options *options, char *line) {
    struct status status;
    struct options image;
    options_init(&image, &fuzz_model);
    json_t *changes = json_loads(line, 0, NULL);
    bool ok = changes || read_query(line, changes = json_object(), &status);
    if (ok)
        fuzz_verdict(options_apply(&image, changes, OPTIONS_IMAGE, &fuzz_model, &status), &status);
    ok = ok && options_apply(options, changes, OPTIONS_SESSION, &fuzz_model, &status);
    json_decref(changes);
    return fuzz_verdict(ok, &status);
}

static void require_shown_as(const struct options *options, const struct buffer *expected) {
    struct buffer shown = {0};
    struct status status;
    REQUIRE(json_write(options_describe(options, &fuzz_model), &shown, &status));
    REQUIRE(strcmp((char *)shown.data, (char *)expected->data) == 0);
    buffer_fini(&shown);
}

static void check_round_trips(struct state *state) {
    struct buffer shown = {0}, exported = {0};
    struct status status;
    REQUIRE(json_write(options_describe(&state->options, &fuzz_model), &shown, &status));

    struct options resent = state->options;
    json_t *changes = json_loads((char *)shown.data, 0, NULL);
    REQUIRE(changes && options_apply(&resent, changes, OPTIONS_SESSION, &fuzz_model, &status));
    REQUIRE(strcmp(resent.source, state->options.source) == 0);
    require_shown_as(&resent, &shown);

    struct state imported;
    REQUIRE(export_write(state, &fuzz_model, &exported, &status) &&
            export_read(&imported, &exported, &fuzz_model, &status) &&
            export_translate(&imported, &exported, &fuzz_model, &status));
    require_shown_as(&imported.options, &shown);
    state_fini(&imported);
    json_decref(changes);
    buffer_fini(&exported);
    buffer_fini(&shown);
}

static void check_geometry(const struct options *options) {
    struct region_point point = {0.25f, 0.5f};
    struct region_scale scale = {640, 480};
    for (int i = 0; i < options->zones.count; i++)
        REQUIRE(zone_distance_to_border(&options->zones.items[i], point, scale) < 800);
    for (int i = 0; i < options->lines.count; i++)
        REQUIRE(fabs(line_offset(&options->lines.items[i], point, scale)) < 800);
}

FUZZ_TARGET(options) {
    struct state state;
    state_init(&state, &fuzz_model);
    bool ok = true;
    for (struct fuzz_input input = {data, size}; ok && input.size > 0;) {
        char *line = fuzz_text(fuzz_take(&input, "\n"));
        ok = change(&state.options, line);
        free(line);
    }
    check_geometry(&state.options);
    if (state.options.given)
        check_round_trips(&state);
    state_fini(&state);
    return ok;
}

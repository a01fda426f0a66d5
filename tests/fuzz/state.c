// An export without its checksum, which is added here; or a line of options, and then the sections
// that follow those; or a taught example. An imported session is shown, and tracks some frames.
#include <libavutil/crc.h>
#include <stdlib.h>
#include <string.h>

#include "sessions/describe.h"
#include "sessions/export.h"
#include "sessions/state.h"
#include "sessions/tracking/tracker.h"
#include "sessions/values/json.h"
#include "sessions/values/specimen.h"
#include "tests/fuzz/fuzz.h"

enum { FRAMES = 2, THINGS = 3, SIDE = 32 };

static void append_section(struct buffer *bytes, const char *tag, const void *body, uint32_t size) {
    buffer_append(bytes, tag, strlen(tag));
    buffer_append(bytes, &size, sizeof size);
    buffer_append(bytes, body, size);
}

static void make_export(struct buffer *bytes, struct fuzz_input input) {
    if (input.size > 0 && input.data[0] == '{') {
        struct fuzz_input options = fuzz_take(&input, "\n");
        buffer_append(bytes, "VISDSTAT\1\0\0\0", 12);
        append_section(bytes, "OPTS", options.data, (uint32_t)options.size);
    }
    buffer_append(bytes, input.data, input.size);
    uint32_t sum = ~av_crc(av_crc_get_table(AV_CRC_32_IEEE_LE), ~0u, bytes->data, bytes->size);
    append_section(bytes, "CSUM", &sum, sizeof sum);
}

static void show(const struct state *state) {
    struct buffer text = {0};
    struct status status;
    struct store_record record = {0};
    REQUIRE(
        json_write(describe_session("s", &record, state, &fuzz_model), &text, &status) &&
        json_write(describe_tracks(&state->tracks, &fuzz_model), &text, &status) &&
        json_write(census_depart(&state->census, &state->options, &fuzz_model), &text, &status));
    buffer_fini(&text);
}

// A state that is at the end of its numbers may be refused, but what is written can be read.
static bool export_and_read(struct state *state) {
    struct buffer bytes = {0};
    struct status status;
    bool ok = fuzz_verdict(export_write(state, &fuzz_model, &bytes, &status), &status);
    state_fini(state);
    REQUIRE(!ok || (export_read(state, &bytes, &fuzz_model, &status) &&
                    export_translate(state, &bytes, &fuzz_model, &status)));
    buffer_fini(&bytes);
    return ok;
}

static void track_frame(struct state *state, int frame, const struct order_claim *claim) {
    static float logit = 1;
    const struct options *options = &state->options;
    struct instance things[THINGS];
    struct inquiry inquiry;
    struct status status;
    struct order_step step = order_accept(&state->order, claim, (struct digest){0}, options);
    REQUIRE(inquiry_init(&inquiry, &state->tracks, step, options, &status));
    for (int i = 0; i < THINGS; i++) {
        struct box box = box_around(0.2f + 0.3f * (float)i, 0.3f + 0.3f * (float)frame, 0.2f, 0.3f);
        things[i] = (struct instance){
            2 * i, 0.9f, box, {box, 1, 1, &logit}, .track = i < inquiry.count ? i + 1 : 0};
        things[i].embedding[1 << i] = 1;
    }
    struct tracker_input input = {things, THINGS,  .width = SIDE, .height = SIDE,
                                  step,   options, &fuzz_model,   &inquiry};
    struct state next = {.options = *options, .order = state->order};
    struct result result;
    struct buffer json = {0};
    REQUIRE(tracker_step(&state->tracks, &input, &next.tracks, &result, &status) &&
            census_step(&state->census, options, step.elapsed_ms, &fuzz_model, &result,
                        &next.census, &status) &&
            result_write_json(&result, "s", options->mask, &json, &status));
    REQUIRE(next.tracks.count <= options->max_tracks);
    for (int i = 1; i < result.instance_count; i++)
        REQUIRE(result.instances[i - 1].track_id < result.instances[i].track_id);
    buffer_fini(&json);
    result_fini(&result);
    inquiry_fini(&inquiry);
    state_fini(state);
    *state = next;
}

static bool read_export(struct fuzz_input input) {
    struct buffer bytes = {0};
    struct state state;
    struct status status;
    make_export(&bytes, input);
    bool ok = fuzz_verdict(export_read(&state, &bytes, &fuzz_model, &status) &&
                               export_translate(&state, &bytes, &fuzz_model, &status),
                           &status);
    struct order_claim claim = {.frame = -1, .after = -1};
    for (int i = 0; ok && i < FRAMES && order_judge(&state.order, &claim) == ORDER_NEXT; i++) {
        show(&state);
        state_outruns(&state, &fuzz_model);
        track_frame(&state, i, &claim);
        if (!export_and_read(&state))
            break;
    }
    state_fini(&state);
    buffer_fini(&bytes);
    return ok;
}

// Studies are larger than any input, so an odd size asks for the input again and again in their
// place.
static bool read_example(struct fuzz_input input) {
    static struct specimen specimen, again;
    struct buffer bytes = {0}, encoded = {0};
    struct status status;
    buffer_append(&bytes, input.data, input.size);
    for (size_t end = input.size + sizeof specimen.studies; input.size % 2 && bytes.size < end;)
        buffer_append(&bytes, input.data, MIN(input.size, end - bytes.size));
    bool ok = fuzz_verdict(specimen_decode(&specimen, bytes.data, bytes.size, &status), &status);
    for (int i = 0; ok && i < EXAMPLE_VIEWS && specimen_is_studied(&specimen, &fuzz_model); i++)
        REQUIRE(specimen.studies[i].other_count <= STUDY_MAX_OTHERS);
    REQUIRE(!ok || (specimen_encode(&specimen, &encoded, &status) &&
                    specimen_decode(&again, encoded.data, encoded.size, &status) &&
                    again.jpeg.size == specimen.jpeg.size));
    specimen_fini(&specimen);
    specimen_fini(&again);
    buffer_fini(&encoded);
    buffer_fini(&bytes);
    return ok;
}

FUZZ_TARGET(state) {
    bool is_example = size >= 8 && memcmp(data, "VISDEXMP", 8) == 0;
    return (is_example ? read_example : read_export)((struct fuzz_input){data, size});
}

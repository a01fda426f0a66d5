// visd bench: reads the inputs into memory, so that no timing includes a disk or a video decoder,
// runs one kind of timing, and prints its report.
#include "cli/bench.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "cli/command.h"
#include "cli/settings.h"
#include "proto/footage.h"
#include "sessions/values/json.h"

enum { CLIP_MAX_BYTES = 256 << 20, MAX_PIXELS = 1 << 28, DRAWN_QUALITY = 90 };

// A red disc on a grey slope.
static bool draw_clip(struct clip *clip, int width, int height, struct status *status) {
    struct image image;
    if (!image_init(&image, width, height, status))
        return false;
    uint8_t *pixel = image.pixels;
    int radius = MIN(width, height) / 4;
    for (int y = -height / 2; y < height - height / 2; y++) {
        for (int x = -width / 2; x < width - width / 2; x++, pixel += 3) {
            if (x * x + y * y < radius * radius)
                memcpy(pixel, (uint8_t[]){255, 0, 0}, 3);
            else
                memset(pixel, 128 + 128 * (x + y) / (width + height), 3);
        }
    }
    clip->name = "the drawn frame";
    clip->count = 1;
    bool ok = image_encode_jpeg(&image, DRAWN_QUALITY, clip->frames, status);
    image_fini(&image);
    return ok;
}

static bool read_clip(struct clip *clip, const char *path, int threads, struct status *status) {
    struct footage *footage =
        footage_create(path, (struct video_limits){threads, MAX_PIXELS}, status);
    if (!footage)
        return false;
    clip->name = path;
    status->code = STATUS_OK;
    size_t bytes = 0;
    while (clip->count < CLIP_MAX_FRAMES && bytes < CLIP_MAX_BYTES &&
           footage_next_upload(footage, &clip->frames[clip->count], status))
        bytes += clip->frames[clip->count++].size;
    footage_destroy(footage);
    return status->code == STATUS_OK &&
           (clip->count > 0 || FAIL(status, STATUS_INVALID, "%s: it has no frames", path));
}

static bool load_clips(struct bench *bench, struct status *status) {
    const struct flags *flags = bench->flags;
    int count = MAX(flags->operands.count, 1);
    if (!(bench->clips = calloc(count, sizeof *bench->clips)))
        return FAIL_MEMORY(status);
    bench->clip_count = count;
    if (!flags->operand)
        return draw_clip(bench->clips, (int)flags->width, (int)flags->height, status);
    for (int i = 0; i < count; i++)
        if (!read_clip(&bench->clips[i], flags->operands.items[i], (int)flags->threads, status))
            return false;
    return true;
}

static void bench_fini(struct bench *bench) {
    for (int i = 0; i < bench->clip_count; i++)
        for (int k = 0; k < CLIP_MAX_FRAMES; k++)
            buffer_fini(&bench->clips[i].frames[k]);
    free(bench->clips);
    json_decref(bench->options);
}

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static void print_operators(const json_t *rows) {
    printf("\n%-52s %6s %8s %6s %8s %7s\n", "operator", "calls", "ms", "time", "GFLOP/s",
           "of peak");
    size_t index;
    const json_t *row;
    json_array_foreach (rows, index, row) {
        printf("%-52s %6.3g %8.2f %5.1f%%", json_string_value(json_object_get(row, "operator")),
               number_at(row, "calls"), number_at(row, "ms"), 100 * number_at(row, "time_share"));
        if (json_object_get(row, "gflop_per_s"))
            printf(" %8.0f %6.0f%%", number_at(row, "gflop_per_s"),
                   100 * number_at(row, "peak_share"));
        putchar('\n');
    }
}

static void print_text(json_t *report) {
    const char *name;
    const json_t *value;
    json_object_foreach (report, name, value) {
        if (json_is_string(value))
            printf("%-22s %s\n", name, json_string_value(value));
        else if (json_is_number(value))
            printf("%-22s %.12g\n", name, json_number_value(value));
        else if (json_is_array(value))
            print_operators(value);
    }
}

static void print_report(json_t *report, bool as_json) {
    if (!as_json) {
        print_text(report);
        return;
    }
    json_dumpf(report, stdout, JSON_REAL_PRECISION(12));
    putchar('\n');
}

static bool check_call(const struct flags *flags, struct status *status) {
    return flags->url || !(flags->cameras || flags->in_flight) ||
           FAIL(status, STATUS_INVALID, "--cameras and --in-flight need a daemon's --url");
}

static enum exit_status run(const struct flags *flags, struct status *status) {
    struct bench bench = {.flags = flags};
    if (!check_call(flags, status) || !(bench.options = settings_parse(flags, status)))
        return EXIT_WRONG_CALL;
    json_t *report = NULL;
    bool ok = load_clips(&bench, status) &&
              (flags->url ? bench_cameras : bench_engine)(&bench, &report, status);
    if (report)
        print_report(report, flags->json);
    json_decref(report);
    bench_fini(&bench);
    return ok ? EXIT_DONE : EXIT_FAILED;
}

const struct command command_bench = {
    .name = "bench",
    .id = COMMAND_BENCH,
    .operand = "[INPUT...]",
    .summary = "time the engine, or a daemon under load",
    .details = "Times the engine alone, with a table by operator; or, with --url, a daemon that\n"
               "simulated cameras feed as fast as it answers. An INPUT is an image, a folder of\n"
               "images or a video. Without one, it draws a frame.\n",
    .examples = "  visd bench street.jpg --precision fp32\n"
                "  visd bench --url http://localhost:8080 --cameras 4 door.mp4 yard.mp4\n",
    .run = run,
};

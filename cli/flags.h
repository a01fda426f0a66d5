// Every flag of every command. A flag's value comes from the command line, or else from its VISD_*
// variable, or else from its default. Adding one takes a field here and a row in flag_table.c.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/status.h"
#include "engine/engine.h"

enum command_id {
    COMMAND_SERVE = 1 << 0,
    COMMAND_TRACK = 1 << 1,
    COMMAND_PULL = 1 << 2,
    COMMAND_TRAIN = 1 << 3,
    COMMAND_EVAL = 1 << 4,
    COMMAND_BENCH = 1 << 5,
};

// The values of a flag that may be repeated.
struct flag_list {
    const char *items[64];
    int count;
};

// Texts point into argv or the environment. A flag with no default is zero or NULL until given.
struct flags {
    struct flag_list operands; // the arguments that are not flags
    const char *operand;       // the first of them, or NULL

    // Shared.
    const char *model, *adapter, *state;
    struct device device;
    const char *cuda_plugin;
    int preset;    // an enum preset
    int precision; // an enum precision
    int64_t threads;
    int log_level;  // an enum log_level
    int log_format; // an enum log_format

    // serve
    const char *host;
    int64_t port;
    bool allow_remote;
    const char *api_keys, *make_key;
    int64_t max_key_sessions, max_key_requests, max_key_bytes;
    int log_requests; // an enum request_logging
    struct flag_list cors_origin, allow_host;
    int64_t max_image_bytes, max_pixels, max_json_bytes, max_infer_json_bytes, max_flight_bytes;
    int64_t max_video_bytes, max_videos;
    int64_t max_waiting, max_sessions, max_connections;
    double after_timeout_s, drain_delay_s;
    int64_t idle_timeout_s, transfer_timeout_s, drain_timeout_s;
    const char *webhook;
    int64_t max_subscribers, event_history_bytes;
    double heartbeat_s;
    struct flag_list allow_source;
    const char *cameras_file;
    int64_t max_cameras;
    double source_timeout_s;

    // track and eval
    const char *out, *replay;
    struct flag_list set;
    const char *overlay;
    int format; // an enum result_format
    int first_frame;
    int64_t video_id;

    // train and eval
    const char *images;

    // train
    int64_t steps, batch, size, seed;
    const char *parts;
    int learn; // enum train_part
    double learning_rate, false_negatives, false_positives;

    // eval
    const char *results, *split;
    int64_t every, task;
    bool boxes;

    // bench
    const char *url, *api_key;
    int64_t cameras, in_flight, frames, width, height;
    double seconds;
    bool json;
};

// Each comment names the type of the field.
enum flag_type {
    FLAG_TEXT,    // const char *
    FLAG_INTEGER, // int64_t
    FLAG_BYTES,   // int64_t, written with an optional KiB, MiB or GiB
    FLAG_REAL,    // double
    FLAG_SWITCH,  // bool; `--name` alone is true
    FLAG_CHOICE,  // int: the value's place in `form`, which lists the choices as "a|b|c"
    FLAG_DEVICE,  // struct device
    FLAG_LIST,    // struct flag_list; its variable holds the values with spaces between them
};

struct flag {
    const char *name; // without dashes in front; two rows may share it if they share no command
    const char *form; // how help shows the value, such as "FILE"; NULL for a switch
    enum flag_type type;
    size_t offset;     // in struct flags
    unsigned commands; // the command_ids that take it
    const char *help;
    const char *preset; // the default, as a user would write it; may be NULL
    double min, max;    // for numbers
};

extern const struct flag flag_table[];
extern const size_t flag_count;

// Fills `flags` from the arguments that follow the command's name, up to a NULL.
bool flags_parse(struct flags *flags, enum command_id command, char *const *arguments,
                 struct status *status);

void flags_print_help(enum command_id command, FILE *out);

// The one table of flags, in the order that help lists them.
#include <stddef.h>

#include "base/macros.h"
#include "cli/flags.h"
#include "train/train.h"

#define FIELD(type, name) FLAG_##type, offsetof(struct flags, name)

enum {
    INFERENCE = COMMAND_SERVE | COMMAND_TRACK | COMMAND_EVAL | COMMAND_BENCH,
    COMPUTE = INFERENCE | COMMAND_TRAIN,
    EVERY = COMPUTE | COMMAND_PULL,
};

const struct flag flag_table[] = {
    // serve
    {"host", "ADDRESS", FIELD(TEXT, host), COMMAND_SERVE,
     .help = "the IPv4 or IPv6 address to listen on", .preset = "127.0.0.1"},
    {"port", "N", FIELD(INTEGER, port), COMMAND_SERVE, .help = "0 takes any free port",
     .preset = "8080", .max = 65535},
    {"allow-remote", NULL, FIELD(SWITCH, allow_remote), COMMAND_SERVE,
     .help = "lets --host be one that other machines reach; they need no key"},
    {"allow-host", "NAME", FIELD(LIST, allow_host), COMMAND_SERVE,
     .help = "a name that clients may use besides localhost, such as a proxy's; may be repeated"},
    {"state", "DIR|memory", FIELD(TEXT, state), COMMAND_SERVE,
     .help = "where sessions are kept (default: visd in $XDG_STATE_HOME or ~/.local/state)"},
    {"max-image-bytes", "BYTES", FIELD(BYTES, max_image_bytes), COMMAND_SERVE,
     .help = "the largest body of a frame or an image", .preset = "64MiB", .min = 1, .max = 0x1p32},
    {"max-pixels", "N", FIELD(INTEGER, max_pixels), COMMAND_SERVE | COMMAND_TRACK,
     .help = "the most pixels in an image", .preset = "64000000", .min = 1, .max = 1e9},
    {"max-json-bytes", "BYTES", FIELD(BYTES, max_json_bytes), COMMAND_SERVE,
     .help = "the largest JSON body", .preset = "64KiB", .min = 1, .max = 0x1p24},
    {"max-flight-bytes", "BYTES", FIELD(BYTES, max_flight_bytes), COMMAND_SERVE,
     .help = "for all uploads, decoded frames, replies and results kept for retries",
     .preset = "1GiB", .min = 1, .max = 0x1p40},
    {"max-waiting", "N", FIELD(INTEGER, max_waiting), COMMAND_SERVE,
     .help = "frames that a session may queue behind the one being served", .preset = "16",
     .min = 1, .max = 1024},
    {"max-sessions", "N", FIELD(INTEGER, max_sessions), COMMAND_SERVE, .help = "sessions at a time",
     .preset = "10000", .min = 1, .max = 1e8},
    {"max-connections", "N", FIELD(INTEGER, max_connections), COMMAND_SERVE,
     .help = "connections at a time; further clients wait", .preset = "1024", .min = 1, .max = 1e6},
    {"after-timeout-s", "SECONDS", FIELD(REAL, after_timeout_s), COMMAND_SERVE,
     .help = "how long a frame with ?after= waits for the one before", .preset = "5", .min = 0.001,
     .max = 3600},
    {"idle-timeout-s", "SECONDS", FIELD(INTEGER, idle_timeout_s), COMMAND_SERVE,
     .help = "how long a connection may be silent, or take over a request's headers",
     .preset = "60", .min = 1, .max = 86400},
    {"transfer-timeout-s", "SECONDS", FIELD(INTEGER, transfer_timeout_s), COMMAND_SERVE,
     .help = "how long a body may take to arrive, or a reply to leave", .preset = "120", .min = 1,
     .max = 86400},
    {"drain-timeout-s", "SECONDS", FIELD(INTEGER, drain_timeout_s), COMMAND_SERVE,
     .help = "how long stopping waits for accepted frames", .preset = "25", .min = 1, .max = 86400},

    // track
    {"out", "FILE", FIELD(TEXT, out), COMMAND_TRACK,
     .help = "where the results go (default: standard output)"},
    {"format", "auto|jsonl|ytvis|mots|mot", FIELD(CHOICE, format), COMMAND_TRACK,
     .help = "auto takes ytvis for .json, mots for .mots, mot for .mot or .csv, and else jsonl",
     .preset = "auto"},
    {"overlay", "FILE", FIELD(TEXT, overlay), COMMAND_TRACK,
     .help = "also writes a video with masks, ids and labels: .mp4, .mov, .mkv or .ts"},
    {"first-frame", "0|1", FIELD(CHOICE, first_frame), COMMAND_TRACK,
     .help = "the first frame's number in mots and mot; KITTI counts from 0", .preset = "1"},
    {"video-id", "N", FIELD(INTEGER, video_id), COMMAND_TRACK, .help = "the video_id in ytvis",
     .preset = "1", .min = 0, .max = 1e15},
    {"set", "NAME=VALUE", FIELD(LIST, set), COMMAND_TRACK | COMMAND_EVAL | COMMAND_BENCH,
     .help = "sets an option, such as size=640 or classes=person,car; may be repeated"},
    {"replay", "DIR", FIELD(TEXT, replay), COMMAND_TRACK | COMMAND_EVAL,
     .help = "keeps the network's output here, and reuses it for pictures seen before"},

    // train
    {"out", "FILE", FIELD(TEXT, out), COMMAND_TRAIN, .help = "the adapter to write",
     .preset = "adapter.safetensors"},
    {"adapter", "FILE", FIELD(TEXT, adapter), COMMAND_TRAIN,
     .help = "start from these heads, and not from random ones"},
    {"steps", "N", FIELD(INTEGER, steps), COMMAND_TRAIN, .help = "0 only calibrates",
     .preset = "20000", .max = 1e9},
    {"batch", "N", FIELD(INTEGER, batch), COMMAND_TRAIN,
     .help = "images a step, each seen in two views", .preset = "2", .min = 1,
     .max = TRAIN_MAX_BATCH},
    {"size", "PIXELS", FIELD(INTEGER, size), COMMAND_TRAIN, .help = "the side of a view",
     .preset = "448", .min = 32, .max = 1280},
    {"learning-rate", "RATE", FIELD(REAL, learning_rate), COMMAND_TRAIN,
     .help = "AdamW's, at its peak", .preset = "0.002", .max = 1},
    {"seed", "N", FIELD(INTEGER, seed), COMMAND_TRAIN, .help = "of every random choice",
     .preset = "0", .max = 0x1p53},
    {"images", "DIR", FIELD(TEXT, images), COMMAND_TRAIN | COMMAND_EVAL,
     .help = "the set's images (default: the usual places beside its annotations)"},

    // eval
    {"results", "FILE|DIR", FIELD(TEXT, results), COMMAND_EVAL,
     .help = "scores these results, in the set's own format, and runs no model"},
    {"every", "N", FIELD(INTEGER, every), COMMAND_EVAL,
     .help = "takes every Nth frame of each video, at its true time", .preset = "1", .min = 1,
     .max = 1000},
    {"boxes", NULL, FIELD(SWITCH, boxes), COMMAND_EVAL,
     .help = "compares the boxes of a video's masks, for all but AP and J&F"},
    {"out", "FILE", FIELD(TEXT, out), COMMAND_EVAL,
     .help = "also writes the model's results on images, in COCO's results format"},

    // bench
    {"url", "URL", FIELD(TEXT, url), COMMAND_BENCH,
     .help = "the daemon to send frames to (default: time the engine in this process)"},
    {"cameras", "N", FIELD(INTEGER, cameras), COMMAND_BENCH,
     .help = "with --url, sessions to feed at once (default: one for each INPUT)", .min = 1,
     .max = 1024},
    {"in-flight", "N", FIELD(INTEGER, in_flight), COMMAND_BENCH,
     .help = "with --url, frames that a camera has on their way at once (default: 1)", .min = 1,
     .max = 16},
    {"seconds", "SECONDS", FIELD(REAL, seconds), COMMAND_BENCH, .help = "how long a timing lasts",
     .preset = "5", .min = 0.001, .max = 86400},
    {"frames", "N", FIELD(INTEGER, frames), COMMAND_BENCH,
     .help = "ends a timing after this many frames, in place of --seconds", .min = 1, .max = 1e8},
    {"width", "PIXELS", FIELD(INTEGER, width), COMMAND_BENCH,
     .help = "of the frame that is drawn when there is no INPUT", .preset = "854", .min = 1,
     .max = 8192},
    {"height", "PIXELS", FIELD(INTEGER, height), COMMAND_BENCH, .help = "of that frame",
     .preset = "480", .min = 1, .max = 8192},
    {"json", NULL, FIELD(SWITCH, json), COMMAND_BENCH, .help = "prints the report as JSON"},

    // Shared.
    {"model", "NAME|HUB_ID|DIR", FIELD(TEXT, model), EVERY,
     .help = "the base model, downloaded if it is missing", .preset = "detr-r50"},
    {"adapter", "FILE", FIELD(TEXT, adapter), INFERENCE,
     .help = "heads written by `visd train`, in place of those built in"},
    {"device", "auto|cpu", FIELD(CHOICE, device), INFERENCE, .help = "where the network runs",
     .preset = "auto"},
    {"precision", "auto|fp32|bf16|int8", FIELD(CHOICE, precision), COMPUTE,
     .help = "auto takes bf16 where the CPU has it natively", .preset = "auto"},
    {"threads", "N", FIELD(INTEGER, threads), COMPUTE,
     .help = "threads to compute on (default: the cores that affinity and CPU quota allow)",
     .min = 1, .max = 1024},
    {"log-level", "debug|info|warning|error", FIELD(CHOICE, log_level), EVERY,
     .help = "the least severe messages to log", .preset = "info"},
};

const size_t flag_count = COUNT_OF(flag_table);

// Files with a line "---" between them: labels and results in the JSON of COCO or YouTube-VIS, or
// else seqinfo.ini, labels and results of MOT or MOTS. What loads is scored.
#include <math.h>

#include "proto/coco.h"
#include "proto/coco_mask.h"
#include "proto/video_set.h"
#include "tests/fuzz/fuzz.h"
#include "train/video_scores.h"

#define BETWEEN "\n---\n"

static void check_share(double figure) {
    REQUIRE(isnan(figure) || (figure >= 0 && figure <= 1 + 1e-9));
}

static bool score_stills(const struct coco_set *set, const char *path) {
    struct coco_results results;
    struct status status;
    if (!fuzz_verdict(coco_results_load(&results, set, path, &status), &status))
        return false;
    struct ap_scorer scorer = {.set = set};
    double figures[AP_FIGURE_COUNT];
    REQUIRE(ap_add(&scorer, results.detections, results.count, &status) &&
            ap_summarize(&scorer, figures, &status));
    for (int i = 0; i < AP_FIGURE_COUNT; i++)
        check_share(figures[i]);
    ap_fini(&scorer);
    coco_results_fini(&results);
    return true;
}

static void check_marks(const struct labelled_video *video, const struct tracing *tracing) {
    for (int i = 0; i < tracing->mark_count; i++) {
        const struct mark *mark = &tracing->marks[i];
        REQUIRE(mark->frame >= 0 && mark->frame < video->frame_count);
        REQUIRE(mark->track >= 0 && mark->track < tracing->track_count);
        REQUIRE(!mark->mask.runs ||
                (mark->mask.width == video->width && mark->mask.height == video->height));
    }
}

static bool score_videos(struct video_set *set, const char *path, int every) {
    struct status status;
    if (!fuzz_verdict(video_set_load_results(set, path, &status), &status))
        return false;
    video_set_thin(set, every);
    video_set_class_of(set, "car");
    for (int i = 0; i < set->video_count; i++) {
        struct labelled_video *video = &set->videos[i];
        struct video_sums sums = {0};
        check_marks(video, &video->truth);
        check_marks(video, &video->found);
        REQUIRE(video_score(set, video, false, &sums, &status));
        check_share(video_figure(&sums, VIDEO_HOTA));
        check_share(video_figure(&sums, VIDEO_IDF1));
    }
    double figures[AP_FIGURE_COUNT];
    REQUIRE(set->kind != VIDEO_SET_YTVIS || video_ap(set, figures, &status));
    return true;
}

FUZZ_TARGET(data_set) {
    struct fuzz_input rest = {data, size};
    struct fuzz_input first = fuzz_take(&rest, BETWEEN), second = fuzz_take(&rest, BETWEEN);
    bool is_mot = rest.size > 0;
    fuzz_file(is_mot ? "mot/MOT20-01/seqinfo.ini" : "coco/annotations/labels.json", first);
    if (is_mot)
        fuzz_file("mot/MOT20-01/gt/gt.txt", second);

    struct video_set videos = {0};
    struct coco_set stills = {0};
    struct status status;
    bool ok = fuzz_verdict(video_set_or_stills_load(
                               &videos, &stills, fuzz_path(is_mot ? "mot" : "coco"), NULL, &status),
                           &status);
    if (ok) {
        const char *results = fuzz_file("results", is_mot ? rest : second);
        ok = videos.kind == VIDEO_SET_NONE ? score_stills(&stills, results)
                                           : score_videos(&videos, results, 1 + (int)(size % 2));
    }
    video_set_fini(&videos);
    coco_set_fini(&stills);
    return ok;
}

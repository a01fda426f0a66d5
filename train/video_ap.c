// The IoU of two tracks is that of their masks over all frames at once. So a video is scored as one
// wide image, its frames side by side, by COCO's protocol.
#include <stdlib.h>

#include "train/video_scores.h"

// Makes one wide mask for each track. The caller frees them, even on failure.
static bool join_frames(const struct labelled_video *video, const struct tracing *tracing,
                        struct rle *masks, struct status *status) {
    int64_t width = (int64_t)video->width * video->frame_count;
    if (width * video->height > UINT32_MAX || width > INT_MAX)
        return FAIL(status, STATUS_TOO_LARGE, "video %s: AP takes up to 4 billion pixels a video",
                    video->name);
    bool ok = true;
    for (int i = 0; ok && i < tracing->track_count; i++)
        ok = rle_init(&masks[i], (int)width, video->height, status);
    for (int i = 0; ok && i < tracing->mark_count; i++) {
        const struct mark *mark = &tracing->marks[i];
        for (struct rle_strip strip = {0}; ok && rle_next_strip(&mark->mask, &strip);) {
            uint32_t column = (uint32_t)(mark->frame * video->width + strip.x) * video->height;
            ok = rle_add_span(&masks[mark->track], column + strip.top, column + strip.bottom,
                              status);
        }
    }
    return ok;
}

static bool is_left_out(const struct traced_track *track) {
    return track->thinned && track->mark_count == 0;
}

// The image keeps its annotations, but their masks go when this returns.
static bool add_video(struct ap_scorer *scorer, const struct labelled_video *video, int index,
                      struct status *status) {
    const struct tracing *truth = &video->truth, *found = &video->found;
    struct coco_image *image = &scorer->set->images[index];
    size_t mask_count = (size_t)truth->track_count + (size_t)found->track_count, count = 0;
    struct rle *masks = calloc(mask_count + 1, sizeof *masks);
    struct coco_detection *detections = calloc(mask_count + 1, sizeof *detections);
    image->annotations = calloc((size_t)truth->track_count + 1, sizeof *image->annotations);
    bool ok = ((masks && detections && image->annotations) || FAIL_MEMORY(status)) &&
              join_frames(video, truth, masks, status) &&
              join_frames(video, found, masks + truth->track_count, status);

    for (int i = 0; ok && i < truth->track_count; i++)
        if (!is_left_out(&truth->tracks[i]))
            image->annotations[image->annotation_count++] =
                (struct coco_annotation){.category_id = truth->tracks[i].class_id,
                                         .crowd = truth->tracks[i].crowd,
                                         .mask = masks[i]};
    for (int i = 0; ok && i < found->track_count; i++)
        if (!is_left_out(&found->tracks[i]))
            detections[count++] = (struct coco_detection){.image_index = index,
                                                          .category_id = found->tracks[i].class_id,
                                                          .score = found->tracks[i].score,
                                                          .mask = masks[truth->track_count + i]};
    ok = ok && ap_add(scorer, detections, count, status);

    for (size_t i = 0; masks && i < mask_count; i++)
        rle_fini(&masks[i]);
    free(masks);
    free(detections);
    return ok;
}

bool video_ap(const struct video_set *set, double figures[AP_FIGURE_COUNT], struct status *status) {
    struct coco_set wide = set->catalog;
    wide.images = calloc((size_t)set->video_count, sizeof *wide.images);
    if (!wide.images)
        return FAIL_MEMORY(status);
    wide.image_count = set->video_count;
    struct ap_scorer scorer = {.set = &wide, .whole_crowds = true};
    bool ok = true;
    for (int i = 0; ok && i < set->video_count; i++)
        ok = add_video(&scorer, &set->videos[i], i, status);
    ok = ok && ap_summarize(&scorer, figures, status);

    ap_fini(&scorer);
    for (int i = 0; i < set->video_count; i++)
        free(wide.images[i].annotations);
    free(wide.images);
    return ok;
}

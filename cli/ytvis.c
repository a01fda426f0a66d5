// Results come frame by frame and leave track by track. Meanwhile the masks wait in a temporary
// file, each linked to the next one of its track, so memory does not grow with a video's length.
#include "cli/ytvis.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

struct track {
    int class_id; // the latest, which is the vote over the track's whole life
    double score_sum;
    int64_t mask_count;
    off_t first, last; // records in the spool
};

// Followed in the spool by `length` bytes of compressed run lengths.
struct record {
    off_t next; // comes first, so that it can be filled in later
    int64_t frame;
    int32_t width, height;
    size_t length;
};

void ytvis_fini(struct ytvis *ytvis) {
    if (ytvis->spool)
        fclose(ytvis->spool);
    buffer_fini(&ytvis->tracks);
    *ytvis = (struct ytvis){0};
}

static bool fail_spool(struct status *status) {
    return FAIL(status, STATUS_IO,
                "cannot keep the masks in %s: %s; make room there, or set TMPDIR",
                file_temporary_folder(), strerror(errno));
}

static bool open_spool(struct ytvis *ytvis, struct status *status) {
    int file = file_open_temporary();
    if (file < 0)
        return fail_spool(status);
    ytvis->spool = fdopen(file, "w+");
    if (!ytvis->spool)
        close(file);
    return ytvis->spool || FAIL_MEMORY(status);
}

// A session's ids count from 1 with no gaps, so they make an index. Is NULL if memory runs out.
static struct track *find_track(struct ytvis *ytvis, int64_t track_id) {
    static const struct track unseen = {0};
    struct buffer *tracks = &ytvis->tracks;
    while (!tracks->failed && tracks->size < (size_t)track_id * sizeof unseen)
        buffer_append(tracks, &unseen, sizeof unseen);
    return tracks->failed ? NULL : (struct track *)tracks->data + track_id - 1;
}

static bool spool_mask(struct ytvis *ytvis, struct track *track, const struct rle *mask,
                       const struct buffer *counts) {
    FILE *spool = ytvis->spool;
    struct record record = {.frame = ytvis->frame_count,
                            .width = mask->width,
                            .height = mask->height,
                            .length = counts->size};
    off_t place = ftello(spool);
    if (fwrite(&record, sizeof record, 1, spool) != 1 ||
        fwrite(counts->data, counts->size, 1, spool) != 1 || fflush(spool) != 0)
        return false;
    if (track->mask_count == 0)
        track->first = place;
    else if (pwrite(fileno(spool), &place, sizeof place, track->last) != sizeof place)
        return false;
    track->last = place;
    return true;
}

static bool add_instance(struct ytvis *ytvis, const struct result_instance *instance,
                         struct status *status) {
    struct track *track = find_track(ytvis, instance->track_id);
    struct buffer counts = {0};
    rle_to_string(&instance->mask, &counts);
    bool ok = ((track && !counts.failed) || FAIL_MEMORY(status)) &&
              (spool_mask(ytvis, track, &instance->mask, &counts) || fail_spool(status));
    buffer_fini(&counts);
    if (!ok)
        return false;
    track->class_id = MAX(instance->class_id, 0); // as OW-VISFormer numbers the unknown class
    track->score_sum += instance->score;
    track->mask_count++;
    return true;
}

bool ytvis_add(struct ytvis *ytvis, const struct result *result, struct status *status) {
    if (!ytvis->spool && !open_spool(ytvis, status))
        return false;
    for (int i = 0; i < result->instance_count; i++)
        if (!add_instance(ytvis, &result->instances[i], status))
            return false;
    ytvis->frame_count++;
    return true;
}

static bool copy_mask(FILE *spool, const struct record *record, FILE *out) {
    fprintf(out, "{\"size\":[%d,%d],\"counts\":\"", record->height, record->width);
    for (size_t i = 0; i < record->length; i++) {
        int c = getc_unlocked(spool);
        if (c == EOF)
            return false;
        if (c == '\\')
            putc_unlocked(c, out);
        putc_unlocked(c, out);
    }
    fputs("\"}", out);
    return true;
}

static bool read_record(FILE *spool, off_t place, struct record *record) {
    return fseeko(spool, place, SEEK_SET) == 0 && fread(record, sizeof *record, 1, spool) == 1;
}

// The scorer pairs masks by position, so every frame has an entry.
static bool write_masks(const struct ytvis *ytvis, const struct track *track, FILE *out) {
    struct record record;
    if (!read_record(ytvis->spool, track->first, &record))
        return false;
    for (int64_t frame = 0; frame < ytvis->frame_count; frame++) {
        fputs(frame > 0 ? "," : "", out);
        if (frame != record.frame)
            fputs("null", out);
        else if (!copy_mask(ytvis->spool, &record, out) ||
                 (record.next && !read_record(ytvis->spool, record.next, &record)))
            return false;
    }
    return true;
}

bool ytvis_write(struct ytvis *ytvis, int64_t video_id, FILE *out, struct status *status) {
    const struct track *tracks = (const struct track *)ytvis->tracks.data;
    const char *separator = "\n";
    fputs("[", out);
    for (size_t i = 0; i < ytvis->tracks.size / sizeof *tracks; i++) {
        const struct track *track = &tracks[i];
        if (track->mask_count == 0)
            continue;
        fprintf(out,
                "%s{\"video_id\":%" PRId64 ",\"category_id\":%d,\"score\":%.4f,\"segmentations\":[",
                separator, video_id, track->class_id, track->score_sum / (double)track->mask_count);
        if (!write_masks(ytvis, track, out))
            return fail_spool(status);
        fputs("]}", out);
        separator = ",\n";
    }
    fputs("\n]\n", out);
    return true;
}

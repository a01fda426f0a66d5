// The format is a header, the JPEG, and perhaps the studies, all as they lie in memory. Studies
// have a version of their own, since they can always be made again.
#include "sessions/values/specimen.h"

#include <math.h>
#include <string.h>

enum { FORMAT_VERSION = 1, STUDY_VERSION = 1, JPEG_QUALITY = 90 };

struct header {
    char signature[8];
    uint32_t version, study_version, jpeg_size;
    struct specimen_facts facts;
};

static const struct header usual_header = {.signature = {'V', 'I', 'S', 'D', 'E', 'X', 'M', 'P'},
                                           .version = FORMAT_VERSION,
                                           .study_version = STUDY_VERSION};

void specimen_fini(struct specimen *specimen) {
    buffer_fini(&specimen->jpeg);
}

bool specimen_cut(struct specimen *specimen, const struct image *image, int width, int height,
                  struct box box, struct status *status) {
    struct image picture = {0};
    bool ok = example_cut(image, width, height, &box, &picture, status) &&
              image_encode_jpeg(&picture, JPEG_QUALITY, &specimen->jpeg, status);
    specimen->facts =
        (struct specimen_facts){.width = picture.width, .height = picture.height, .box = box};
    image_fini(&picture);
    return ok;
}

bool specimen_is_studied(const struct specimen *specimen, const struct engine_info *model) {
    return memcmp(specimen->facts.heads, model->heads, SPECIMEN_HEADS_SIZE) == 0;
}

bool specimen_encode(const struct specimen *specimen, struct buffer *bytes, struct status *status) {
    struct header header = usual_header;
    header.jpeg_size = (uint32_t)specimen->jpeg.size;
    header.facts = specimen->facts;
    buffer_reserve(bytes, sizeof header + specimen->jpeg.size);
    buffer_append(bytes, &header, sizeof header);
    buffer_append(bytes, specimen->jpeg.data, specimen->jpeg.size);
    if (specimen->facts.heads[0])
        buffer_append(bytes, specimen->studies, sizeof specimen->studies);
    return !bytes->failed || FAIL_MEMORY(status);
}

static bool take_studies(struct specimen *specimen, const char *bytes, size_t size) {
    if (size != sizeof specimen->studies)
        return false;
    memcpy(specimen->studies, bytes, size);
    for (const struct study *study = specimen->studies; study < specimen->studies + EXAMPLE_VIEWS;
         study++)
        if (study->other_count > STUDY_MAX_OTHERS || !isfinite(study->aspect))
            return false;
    return true;
}

bool specimen_decode(struct specimen *specimen, const void *bytes, size_t size,
                     struct status *status) {
    struct header header = {0};
    memcpy(&header, bytes, MIN(size, sizeof header));
    struct box box = header.facts.box;
    if (size < sizeof header || header.jpeg_size > size - sizeof header ||
        memcmp(&header, &usual_header, offsetof(struct header, study_version)) != 0 ||
        !(box_share_in(box, (struct box){0, 0, 1, 1}) > 0.99f))
        return FAIL(status, STATUS_INVALID, "it is damaged, or a newer visd wrote it");
    const char *jpeg = (const char *)bytes + sizeof header;
    specimen->facts = header.facts;
    buffer_append(&specimen->jpeg, jpeg, header.jpeg_size);
    if (header.study_version != STUDY_VERSION ||
        !take_studies(specimen, jpeg + header.jpeg_size, size - sizeof header - header.jpeg_size))
        memset(specimen->facts.heads, 0, SPECIMEN_HEADS_SIZE);
    return !specimen->jpeg.failed || FAIL_MEMORY(status);
}

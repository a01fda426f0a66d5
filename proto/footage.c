// JPEG, PNG and WebP files go through the decoders that uploads use, so that a folder and a client
// that sends the same files get the same results. FFmpeg reads everything else.
#include "proto/footage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "proto/ffmpeg.h"
#include "proto/folder.h"

#define OWN_EXTENSIONS "jpg,jpeg,jfif,png,webp"
#define IMAGE_EXTENSIONS OWN_EXTENSIONS ",bmp,tif,tiff,ppm,pgm"

enum { UPLOAD_QUALITY = 90 };

struct footage {
    const char *path;
    double fps;
    struct video_limits limits;
    struct video_reader *video; // NULL for images
    struct folder folder;       // empty unless `path` is one
    char *const *paths;         // NULL unless it was made from a list
    struct camera *camera;      // NULL unless it was made from one
    double origin_ms;           // the time of the camera's first frame
    int file_count, next_file;
};

static bool list_folder(struct footage *footage, struct status *status) {
    if (!folder_init(&footage->folder, footage->path, IMAGE_EXTENSIONS, status))
        return false;
    footage->file_count = footage->folder.count;
    return footage->file_count > 0 ||
           FAIL(status, STATUS_INVALID, "%s: the folder holds no images (" IMAGE_EXTENSIONS ")",
                footage->path);
}

static bool open_path(struct footage *footage, struct status *status) {
    struct stat file;
    if (stat(footage->path, &file) != 0) {
        if (strstr(footage->path, "://"))
            return FAIL(status, STATUS_UNSUPPORTED,
                        "the input must be a file or a folder, not a URL");
        return FAIL_FILE(status, footage->path);
    }
    if (S_ISDIR(file.st_mode))
        return list_folder(footage, status);
    if (S_ISREG(file.st_mode) && file.st_size == 0)
        return FAIL(status, STATUS_INVALID, "%s: the file is empty", footage->path);
    footage->file_count = 1;
    if (av_match_ext(footage->path, OWN_EXTENSIONS))
        return true;
    footage->video = video_reader_create(footage->path, footage->limits, status);
    return footage->video != NULL;
}

struct footage *footage_create_list(char *const *paths, int count, struct video_limits limits,
                                    struct status *status) {
    struct footage *footage = calloc(1, sizeof *footage);
    if (!footage) {
        FAIL_MEMORY(status);
        return NULL;
    }
    *footage = (struct footage){
        .fps = VIDEO_FALLBACK_FPS, .limits = limits, .paths = paths, .file_count = count};
    return footage;
}

struct footage *footage_create(const char *path, struct video_limits limits,
                               struct status *status) {
    struct footage *footage = footage_create_list(NULL, 0, limits, status);
    if (!footage)
        return NULL;
    footage->path = path;
    if (open_path(footage, status))
        return footage;
    footage_destroy(footage);
    return NULL;
}

struct footage *footage_create_sealed(int file, const char *name, struct video_limits limits,
                                      struct status *status) {
    struct footage *footage = footage_create_list(NULL, 0, limits, status);
    if (!footage)
        return NULL;
    footage->video = video_reader_create_sealed(file, name, limits, status);
    if (footage->video)
        return footage;
    footage_destroy(footage);
    return NULL;
}

struct footage *footage_create_camera(struct camera *camera, struct status *status) {
    struct footage *footage = footage_create_list(NULL, 0, (struct video_limits){0}, status);
    if (footage) {
        footage->camera = camera;
        footage->origin_ms = NAN;
    }
    return footage;
}

void footage_destroy(struct footage *footage) {
    if (!footage)
        return;
    video_reader_destroy(footage->video);
    folder_fini(&footage->folder);
    free(footage);
}

void footage_set_fps(struct footage *footage, double fps) {
    footage->fps = fps;
}

bool footage_interrupt(struct footage *footage) {
    if (footage->camera)
        camera_stop(footage->camera);
    return footage->camera && !camera_report(footage->camera).is_recording;
}

int64_t footage_estimate_frames(const struct footage *footage) {
    return footage->video ? video_reader_estimate_frames(footage->video) : footage->file_count;
}

static const char *path_of(const struct footage *footage, int index, struct path *path) {
    if (!footage->folder.entries)
        return footage->paths ? footage->paths[index] : footage->path;
    *path = path_join(footage->path, footage->folder.entries[index]->d_name);
    return path->text;
}

bool footage_reads(const struct footage *footage, const struct stat *file) {
    struct path path;
    struct stat own;
    for (int i = 0; i < footage->file_count; i++)
        if (stat(path_of(footage, i, &path), &own) == 0 && own.st_dev == file->st_dev &&
            own.st_ino == file->st_ino)
            return true;
    return false;
}

static bool read_image(const char *path, struct video_limits limits, struct video_frame *frame,
                       struct status *status) {
    if (!av_match_ext(path, OWN_EXTENSIONS)) {
        struct video_reader *reader = video_reader_create(path, limits, status);
        bool ok = reader && video_reader_next(reader, frame, status);
        video_reader_destroy(reader);
        return ok;
    }
    struct buffer bytes = {0};
    *frame = (struct video_frame){.pixel_aspect = 1};
    bool ok = file_read(path, IMAGE_MAX_FILE_BYTES, &bytes, status) &&
              (image_decode(bytes.data, bytes.size, limits.max_pixels, &frame->image, status) ||
               FAIL_AT(status, "%s", path));
    buffer_fini(&bytes);
    return ok;
}

static bool read_camera(struct footage *footage, struct video_frame *frame, struct status *status) {
    if (!camera_take(footage->camera, frame, status))
        return false;
    if (isnan(footage->origin_ms))
        footage->origin_ms = frame->time_ms;
    frame->time_ms -= footage->origin_ms;
    return true;
}

bool footage_next(struct footage *footage, struct video_frame *frame, struct status *status) {
    if (footage->camera)
        return read_camera(footage, frame, status);
    if (footage->video)
        return video_reader_next(footage->video, frame, status);
    status->code = STATUS_OK;
    struct path path;
    if (footage->next_file == footage->file_count ||
        !read_image(path_of(footage, footage->next_file, &path), footage->limits, frame, status))
        return false;
    frame->duration_ms = 1e3 / footage->fps;
    frame->time_ms = footage->next_file++ * frame->duration_ms;
    return true;
}

bool footage_next_upload(struct footage *footage, struct buffer *bytes, struct status *status) {
    struct path path;
    if (!footage->video && footage->next_file < footage->file_count &&
        av_match_ext(path_of(footage, footage->next_file, &path), OWN_EXTENSIONS))
        return file_read(path_of(footage, footage->next_file++, &path), IMAGE_MAX_FILE_BYTES, bytes,
                         status);
    struct video_frame frame;
    if (!footage_next(footage, &frame, status))
        return false;
    bool ok = image_encode_jpeg(&frame.image, UPLOAD_QUALITY, bytes, status);
    image_fini(&frame.image);
    return ok;
}

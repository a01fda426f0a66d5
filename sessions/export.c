// A state may end after any of its later sections, so only the checksum shows that a file is whole.
// It guards against accidents; against a forged file there are state_decode's checks of each field.
#include "sessions/export.h"

#include <libavutil/crc.h>
#include <string.h>

#include "base/redact.h"

struct seal {
    char tag[4];
    uint32_t length, checksum;
};

// The CRC-32 of zlib and PNG.
static struct seal seal_of(const uint8_t *bytes, size_t size) {
    uint32_t checksum = ~av_crc(av_crc_get_table(AV_CRC_32_IEEE_LE), UINT32_MAX, bytes, size);
    return (struct seal){{'C', 'S', 'U', 'M'}, sizeof checksum, checksum};
}

bool export_write(struct state *state, const struct engine_info *model, struct buffer *bytes,
                  struct status *status) {
    char shown[URL_SIZE] = "";
    redact_urls(state->options.source, shown, sizeof shown);
    memcpy(state->options.source, shown, sizeof shown);
    if (!state_encode(state, model, bytes, status))
        return false;
    struct seal seal = seal_of(bytes->data, bytes->size);
    buffer_append(bytes, &seal, sizeof seal);
    return !bytes->failed || FAIL_MEMORY(status);
}

static bool is_sealed(const struct buffer *bytes) {
    size_t size = bytes->size - sizeof(struct seal);
    struct seal seal = seal_of(bytes->data, size);
    return memcmp(bytes->data + size, &seal, sizeof seal) == 0;
}

// The state is read first, since a newer format may be sealed in another way.
bool export_read(struct state *state, const struct buffer *bytes, const struct engine_info *model,
                 struct status *status) {
    if (!state_decode(state, bytes->data, bytes->size, model, status))
        return false;
    if (is_sealed(bytes))
        return true;
    state_fini(state);
    return FAIL(status, STATUS_INVALID,
                "the state is cut short or damaged: it does not end in its checksum");
}

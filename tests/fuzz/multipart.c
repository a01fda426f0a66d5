// A line with the Content-Type, and then the body. The input is also sent as a form's file, which
// must come out as it went in.
#include <stdlib.h>
#include <string.h>

#include "proto/multipart.h"
#include "tests/fuzz/fuzz.h"

#define BOUNDARY "b0und"

static void check_wrapped(const uint8_t *data, size_t size) {
    struct buffer form = {0};
    buffer_printf(&form, "--" BOUNDARY "\r\nContent-Disposition: form-data; name=a\r\n\r\n");
    size_t start = form.size;
    buffer_append(&form, data, size);
    buffer_printf(&form, "\r\n--" BOUNDARY "--\r\n");

    const uint8_t *file;
    size_t file_size;
    struct status status;
    REQUIRE(multipart_find_file("multipart/form-data; boundary=" BOUNDARY, form.data, form.size,
                                &file, &file_size, &status));
    REQUIRE(file == form.data + start && file_size == size);
    buffer_fini(&form);
}

FUZZ_TARGET(multipart) {
    if (!memmem(data, size, "--" BOUNDARY, strlen("--" BOUNDARY)))
        check_wrapped(data, size);

    struct fuzz_input body = {data, size};
    char *type = fuzz_text(fuzz_take(&body, "\n"));
    const uint8_t *file;
    size_t file_size;
    struct status status;
    bool ok =
        multipart_is_form(type) &&
        fuzz_verdict(multipart_find_file(type, body.data, body.size, &file, &file_size, &status),
                     &status);
    REQUIRE(!ok || (file > body.data && file + file_size < body.data + body.size));
    free(type);
    return ok;
}

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "proto/multipart.h"

TestSuite(multipart, .timeout = 60);

#define FORM "multipart/form-data; boundary=XY"
#define FILE_PART "--XY\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a.jpg\"\r\n\r\n"
#define FIELD_PART "--XY\r\nContent-Disposition: form-data; name=\"x; filename=y\"\r\n\r\n"

Test(multipart, knows_its_content_type) {
    cr_assert(multipart_is_form(FORM));
    cr_assert(multipart_is_form("Multipart/Form-Data"));
    cr_assert_not(multipart_is_form("multipart/form-database"));
    cr_assert_not(multipart_is_form("application/x-www-form-urlencoded"));
    cr_assert_not(multipart_is_form(NULL));
}

Test(multipart, finds_the_file) {
    static const char *const cases[][3] = {
        {FORM, FILE_PART "pixels\r\n--XY--\r\n", "pixels"},
        {FORM, FILE_PART "\r\n--XY--", ""},
        {FORM, FILE_PART "\r\n\r\na--XY\r\n--XYZ\r\n\r\n--XY--", "\r\n\r\na--XY\r\n--XYZ\r\n"},
        {FORM, "before\r\n" FILE_PART "pixels\r\n--XY--\r\nafter", "pixels"},
        {FORM, FIELD_PART "unnamed\r\n--XY--", "unnamed"},
        {FORM, "--XY \r\n\r\nbare\r\n--XY--", "bare"},
        {"multipart/form-data; charset=utf-8; BOUNDARY=\"a; b\"", "--a; b\r\n\r\nc\r\n--a; b--",
         "c"},
        {FORM "; charset=utf-8", FILE_PART "pixels\r\n--XY--", "pixels"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const uint8_t *body = (const uint8_t *)cases[i][1], *file;
        size_t body_size = strlen(cases[i][1]), size;
        struct status status;
        cr_assert(multipart_find_file(cases[i][0], body, body_size, &file, &size, &status),
                  "case %zu: %s", i, status.detail);
        cr_assert(file >= body && file + size <= body + body_size);
        cr_assert(size == strlen(cases[i][2]) && memcmp(file, cases[i][2], size) == 0, "case %zu",
                  i);
    }
}

// The body is copied to a block of its exact size, so that a sanitizer sees any read past its end.
static void expect_refusal(const char *type, const char *text, size_t size, const char *cause) {
    uint8_t *body = malloc(MAX(size, 1));
    cr_assert(body);
    memcpy(body, text, size);
    const uint8_t *file;
    size_t file_size;
    struct status status;
    cr_expect_not(multipart_find_file(type, body, size, &file, &file_size, &status));
    cr_expect_eq(status.code, STATUS_INVALID);
    cr_expect(strstr(status.detail, cause), "\"%s\" lacks \"%s\"", status.detail, cause);
    free(body);
}

Test(multipart, bad_forms_are_refused_with_the_cause) {
    static const char *const cases[][3] = {
        {"multipart/form-data", FILE_PART "a\r\n--XY--", "needs a boundary"},
        {FORM "345678901234567890123456789012345678901234567890123456789012345678901", "a",
         "1 to 70"},
        {FORM, "", "empty"},
        {FORM, "--XY--\r\n", "empty"},
        {FORM, "pixels", "lacks the boundary"},
        {FORM, FILE_PART "a", "cut short"},
        {FORM, "--XY\r\npixels\r\n--XY--", "blank line"},
        {FORM, FILE_PART "a\r\n" FILE_PART "b\r\n--XY--", "2 files"},
        {FORM, FILE_PART "a\r\n--XY\r\ncontent-disposition: a; filename*=utf-8''b\r\n\r\n--XY--",
         "2 files"},
        {FORM, FIELD_PART "1\r\n" FILE_PART "a\r\n--XY--", "field \"x; filename=y\""},
        {FORM, FILE_PART "a\r\n" FIELD_PART "1\r\n--XY--", "field \"x; filename=y\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i][0], cases[i][1], strlen(cases[i][1]), cases[i][2]);
}

Test(multipart, a_form_cut_anywhere_is_refused) {
    const char *body = FILE_PART "pixels\r\n--XY--";
    for (size_t size = 0; size < strlen(body); size++)
        expect_refusal(FORM, body, size, "the form");
}

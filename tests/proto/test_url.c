#include <criterion/criterion.h>
#include <string.h>

#include "base/macros.h"
#include "base/random.h"
#include "base/redact.h"
#include "proto/ffmpeg.h"
#include "proto/url.h"

TestSuite(url, .timeout = 60);

static bool is_under(const char *text, const char *prefix_text) {
    struct url url, prefix;
    struct status status;
    cr_assert(url_parse_prefix(&prefix, prefix_text, &status), "%s", status.detail);
    return url_parse(&url, text, &status) && url_is_under(&url, &prefix);
}

Test(url, a_prefix_covers_what_is_below_it) {
    const char *cases[][2] = {
        {"rtsp://cam.example/a", "rtsp://cam.example"},
        {"rtsp://me:p@ss@CAM.example:554", "rtsp://cam.example/"},
        {"http://cam.example/live", "http://cam.example:80/live/"},
        {"http://cam.example/live?next=../%2F", "http://cam.example/live"},
        {"https://[::1]:8443/live/1.mjpg", "https://[::1]:8443/live"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_expect(is_under(cases[i][0], cases[i][1]), "%s", cases[i][0]);
}

Test(url, a_prefix_covers_nothing_else) {
    const char *cases[] = {
        "https://cam.example/live",
        "rtsp://cam.example:80/live",
        "http://cam.example.test/live",
        "http://cam.example@other.test/live",
        "http://other.test#@cam.example/live",
        "http://other.test?@cam.example/live",
        "http://other.test\\@cam.example/live",
        "http://cam.example:8080/live",
        "http://cam.example:65616/live",
        "http://cam.example:4294967376/live",
        "http://cam.example:/live",
        "http://cam.example/lively",
        "http://cam.example/Live",
        "http://cam.example",
        "http://cam.example/live/../admin",
        "http://cam.example/live/%2E%2e/admin",
        "http://cam.example/live/%252e./x",
        "http://cam.example/live/..;/admin",
        "http://cam.example/live/ HTTP/1.0",
        "http://a%0D%0Ab:c@cam.example/live",
        "hls+http://cam.example/live",
        "file:///live",
        "http://[/live",
        "",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_expect_not(is_under(cases[i], "http://cam.example/live"), "%s", cases[i]);
}

Test(url, ffmpeg_reads_an_accepted_url_the_same_way) {
    static const char *const pieces[] = {"a", "b.c", "@", ":", "/",  "?",     "#",
                                         "[", "]",   "8", "%", "\\", "[::1]", ":81"};
    struct random random = {1};
    int accepted = 0;
    for (int round = 0; round < 20000; round++) {
        char text[128] = "rtsp://", host[128], path[128], bracketed[130];
        for (int i = 0; i <= round % 7; i++)
            snprintf(text + strlen(text), 8, "%s", pieces[random_below(&random, COUNT_OF(pieces))]);
        struct url url;
        struct status status;
        if (!url_parse(&url, text, &status))
            continue;
        int port = 0;
        av_url_split(NULL, 0, NULL, 0, host, sizeof host, &port, path, sizeof path, text);
        snprintf(bracketed, sizeof bracketed, "[%s]", host);
        if (strcmp(url.host, url.host[0] == '[' ? bracketed : host) != 0 ||
            url.port != (port < 0 ? 554 : port) || strcmp(url.path, path) != 0)
            cr_assert_fail("%s", text);
        accepted++;
    }
    cr_expect_gt(accepted, 1000);
}

Test(url, secrets_are_hidden_wherever_cameras_take_them) {
    const char *cases[][2] = {
        {"rtsp://me:p@s:s@cam:554/a", "rtsp://me:***@cam:554/a"},
        {"\"rtsp://me:p/s?@cam\" and http://you:x@cam/ too",
         "\"rtsp://me:***@cam\" and http://you:***@cam/ too"},
        {"http://cam/a.cgi?usr=me&PWD=s/t&size=2", "http://cam/a.cgi?usr=me&PWD=***&size=2"},
        {"rtsp://cam/user=me_password=s_channel=1 x", "rtsp://cam/user=me_password=*** x"},
        {"rtsp://me@cam:554/a?b=c key=d ://", "rtsp://me@cam:554/a?b=c key=d ://"},
    };
    char shown[100];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        redact_urls(cases[i][0], shown, sizeof shown);
        cr_expect_str_eq(shown, cases[i][1]);
    }
    redact_urls(cases[0][0], shown, 12);
    cr_expect_str_eq(shown, "rtsp://me:*");
}

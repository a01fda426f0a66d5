// The console, its client and the API's description, which the assembler embeds from server/web.
#include <string.h>

#include "server/handlers.h"

// For each file its path and then its text, both ending in a NUL; after the last, an empty path.
__asm__(".pushsection .rodata\n"
        ".global web_files\n"
        "web_files:\n"
        ".macro embed folder, names:vararg\n"
        ".irp name, \\names\n"
        ".asciz \"\\folder\\name\"\n"
        ".incbin \"server/web\\folder\\name\"\n"
        ".byte 0\n"
        ".endr\n"
        ".endm\n"
        "embed /, index.html, visd.js, openapi.json\n"
        "embed /console/, base.css, studio.css, wall.css, icons.svg, logo.svg, scene.svg\n"
        "embed /console/, api.js, counters.js, curl.js, dom.js, main.js, meters.js, options.js\n"
        "embed /console/, player.js, recording.js, shapes.js, sources.js, stage.js, studio.js\n"
        "embed /console/, gallery.css, gallery.js, sign-in.js, timeline.js, wall.js\n"
        ".byte 0\n"
        ".popsection\n");
extern const char web_files[];

// Nothing inline and nothing from elsewhere. Trusted Types make innerHTML and its kin throw, so no
// name can become markup. Thumbnails and a dropped video come from blobs.
static const char policy[] =
    "default-src 'self'; img-src 'self' blob:; media-src blob:; object-src 'none'; base-uri "
    "'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

static const char *find_text(const char *path) {
    for (const char *name = web_files; *name;) {
        const char *text = name + strlen(name) + 1;
        if (strcmp(name, path) == 0)
            return text;
        name = text + strlen(text) + 1;
    }
    return NULL;
}

static const char *content_type(const char *path) {
    const char *extension = strrchr(path, '.');
    if (strcmp(extension, ".html") == 0)
        return "text/html; charset=utf-8";
    if (strcmp(extension, ".json") == 0)
        return "application/json";
    if (strcmp(extension, ".css") == 0)
        return "text/css; charset=utf-8";
    return strcmp(extension, ".svg") == 0 ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

void handle_web(const struct call *call) {
    struct request *request = call->request;
    const char *path = request_path(request)[1] ? request_path(request) : "/index.html";
    const char *text = find_text(path);
    if (!text) {
        problem_refuse(request, STATUS_NOT_FOUND, "route_not_found",
                       "the console has no file %.200s", path);
        return;
    }
    struct buffer body = {0};
    buffer_append(&body, text, strlen(text));
    request_reply(request, 200, content_type(path), &body);
    request_add_header(request, "Content-Security-Policy", policy);
    request_add_header(request, "X-Content-Type-Options", "nosniff");
    request_add_header(request, "Cache-Control", "no-cache"); // modules of two versions never mix
}

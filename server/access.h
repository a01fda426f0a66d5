// Who is asking, and whether they may. A request that has been let in stays a visit until its reply
// has left: it counts towards its key's limit, and a stream ends once its key or token is no longer
// good. Belongs to the loop's thread.
#pragma once

#include <sys/queue.h>

#include "server/http.h"
#include "server/token.h"

struct access_config {
    const char *file;         // of keys, borrowed; with NULL, everybody is SERVICE_DEFAULT_OWNER
    struct key_limits limits; // of each name whose lines give none
};

struct access {
    struct access_config config;
    struct keys keys;
    LIST_HEAD(, visit) visits;
};

// What a route needs.
struct access_wish {
    const char *token;   // from the URL, or NULL
    const char *session; // the one whose token will do, or NULL if only a key will
    bool any_token;      // or else any session's will
    bool writes;
};

// Fails if the file is wrong or holds no key.
bool access_init(struct access *access, const struct access_config *config, struct status *status);
void access_fini(struct access *access);

// Reads the file again, and logs the outcome. A wrong file changes nothing.
void access_reload(struct access *access);

// Returns what the request's key or token grants, which lasts as long as the request. Otherwise it
// refuses the request and returns NULL. It may be asked again about the same request.
const struct grant *access_admit(struct access *access, struct request *request,
                                 const struct access_wish *wish);

// Whether what let the request in is still good.
bool access_holds(const struct access *access, const struct request *request);

// The request is over, whether or not it was let in.
void access_leave(struct request *request);

// For the service's configuration.
struct limit_keeper access_limit_keeper(struct access *access);

struct key_limits access_limits(const struct access *access, const char *owner);

// Whether some key, or the lack of keys, gives access to this owner's sessions.
bool access_knows(const struct access *access, const char *owner);

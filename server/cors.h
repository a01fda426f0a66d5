// What a browser must be told before it lets a page from a --cors-origin use the API. Belongs to
// the loop's thread.
#pragma once

#include "server/http.h"
#include "server/origin.h"

// Answers the request and returns true if it is a preflight. Call it after origin_check, and
// before anything that needs credentials: a preflight has none.
bool cors_answer_preflight(struct request *request);

// Adds the grant to an answer, whether that is a success or a failure.
void cors_add_headers(struct request *request, const struct origin_policy *policy);

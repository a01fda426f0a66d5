// Building JSON with one check at the end. Each function takes over the values that it is given,
// and accepts NULL, jansson's word for "out of memory", which then spreads to the whole document.
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/status.h"
#include "base/text.h"

// These return the container, or free it and return NULL.
json_t *json_push(json_t *array, json_t *value);
json_t *json_put(json_t *object, const char *key, json_t *value);
json_t *json_join(json_t *object, json_t *more_members);

// A number that prints as 25 rather than 25.0.
json_t *json_plain_number(double number);

// A frame's number, or null for -1.
json_t *json_frame_number(int64_t frame);

// A class's id, or null for that of unknown objects, which is negative.
json_t *json_class_id(int class_id);

// What a query would have for a string, a number or a boolean. The text lasts as long as the
// object, in which it takes a number's place. `member` is from json_object_iter.
const char *json_member_as_text(json_t *object, void *member, struct status *status);

double round_to(double number, int decimals);

// Appends the document on one line.
bool json_write(json_t *document, struct buffer *text, struct status *status);

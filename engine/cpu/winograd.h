// 3x3 convolutions of bytes by Winograd's F(4, 3), in 16 bits. AVX2 without VNNI multiplies words
// as fast as it does bytes, so there a quarter of the products takes about a third of the time.
// Wide convolutions in fp32 take the same way, in floats.
#pragma once

#include <sys/queue.h>

#include "engine/cpu/operators.h"

// A transformed kernel. It is several times the size of a plain one, so programs share it.
struct winograd;
LIST_HEAD(winograd_list, winograd);

// Whether this CPU should run the node so.
bool winograd_suits(const struct node *node);

// Finds the node's kernel in `list`, or adds it.
struct winograd *winograd_share(struct winograd_list *list, const struct node *node,
                                struct status *status);
// Accepts NULL.
void winograd_release(struct winograd *winograd);

size_t winograd_scratch_count(const struct node *node); // floats for each thread
void winograd_run(const struct winograd *winograd, const struct call *call);

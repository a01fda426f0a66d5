// Hiding the secrets in URLs. Safe on any thread.
#pragma once

#include <stddef.h>

// Copies as much of `text` as fits. In each URL, *** stands for the password, and for the value of
// any parameter with a name such as pwd, token or key.
void redact_urls(const char *text, char *redacted, size_t size);

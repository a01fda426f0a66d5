// The default model's adapter, as a safetensors file inside the binary.
#pragma once

#include <stddef.h>
#include <stdint.h>

extern const uint8_t built_in_adapter[];
extern const uint32_t built_in_adapter_size;

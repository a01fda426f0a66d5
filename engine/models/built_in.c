#include "engine/models/built_in.h"

__asm__(".pushsection .rodata\n"
        ".balign 64\n"
        ".global built_in_adapter, built_in_adapter_size\n"
        "built_in_adapter:\n"
        ".incbin \"models/detr-r50.safetensors\"\n"
        "built_in_adapter_end:\n"
        ".balign 4\n"
        "built_in_adapter_size:\n"
        ".long built_in_adapter_end - built_in_adapter\n"
        ".popsection\n");

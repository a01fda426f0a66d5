# make fuzz   installs clang, and runs each target of tests/fuzz under libFuzzer, ASan and UBSan.
#             FUZZ="rle state" picks targets, and FUZZ_SECONDS says for how long each one runs.
# What they learn stays in build/fuzz/corpus, and an input that fails goes to build/fuzz/found.

FUZZ ?= $(notdir $(wildcard tests/fuzz/seeds/*))
FUZZ_SECONDS ?= 600
FUZZ_CFLAGS := -O1 -gline-tables-only -fno-omit-frame-pointer -fno-sanitize-recover=all \
	-fsanitize=address,undefined,float-cast-overflow,fuzzer-no-link \
	-fsanitize-coverage-ignorelist=tests/fuzz/no_coverage.txt \
	-Wno-pass-failed -Wno-missing-field-initializers

FUZZ_OBJECTS := $(call objects,$(filter-out %/libfuzzer.c %/test_seeds.c,$(wildcard tests/fuzz/*.c)))

.PHONY: fuzz
.PRECIOUS: $(BUILD)/%.dict

fuzz:
	@scripts/install-packages fuzz
	@$(MAKE) $(IN_PARALLEL) --keep-going $(addprefix fuzz-,$(FUZZ)) BUILD=$(BUILD)/fuzz CC=clang \
		CFLAGS='$(FUZZ_CFLAGS)'

$(BUILD)/fuzzer: $(call objects,tests/fuzz/libfuzzer.c tests/support/blob_engine.c) $(FUZZ_OBJECTS) \
		$(BUILD)/libvisd.a
	$(LINK) -fsanitize=fuzzer

# A dictionary holds the words that a target's modules quote: the names of members and values.
$(BUILD)/%.dict: tests/fuzz/%.c $(BUILD)/fuzzer
	@grep -hv '^#' $$(sed -n 's/^#include "\(.*\)\.h"/\1*.c/p' $< | grep -v ^tests/) 2>/dev/null | \
		grep -o '"[[:alnum:]_./=~-]\{2,40\}"' | sort -u > $@

# A slow input and a large allocation are failures too.
fuzz-%: $(BUILD)/%.dict
	@mkdir -p $(BUILD)/corpus/$* $(BUILD)/found
	@FUZZ_TARGET=$* $(SANITIZER_OPTIONS) $(BUILD)/fuzzer -max_total_time=$(FUZZ_SECONDS) -dict=$< \
		-max_len=8192 -len_control=100 -timeout=10 -malloc_limit_mb=256 \
		-artifact_prefix=$(BUILD)/found/$*- $(BUILD)/corpus/$* tests/fuzz/seeds/$* \
		> $(BUILD)/$*.log 2>&1 || { tail -n 60 $(BUILD)/$*.log; false; }
	@echo "$*: $$(tail -n 1 $(BUILD)/$*.log)"

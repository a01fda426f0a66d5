# The checks. Included by the Makefile.

.PHONY: test lint format tidy check check-threads faults test-asan test-tsan test-packages

test:
	@scripts/install-packages test
	@scripts/install-promtool
	@$(MAKE) $(IN_PARALLEL) lint
	@$(MAKE) $(IN_PARALLEL) test-asan
	@$(MAKE) $(IN_PARALLEL) test-tsan

$(VENV)/installed: tests/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	@touch $@

# ---- Linters ----

FILES ?= $(call find,$(LIBRARY) cli tests bench,*.[ch]) $(call find,engine,*.cu*)
DENO = DENO_NO_UPDATE_CHECK=1 $(VENV)/bin/deno --quiet

lint: tidy $(VENV)/installed
	@clang-format --dry-run --Werror $(FILES)
	$(VENV)/bin/ruff format --check --quiet
	$(VENV)/bin/ruff check --quiet
	$(VENV)/bin/mypy
	$(DENO) fmt --check
	$(DENO) lint
	$(DENO) check server/web
	shellcheck .ci/run scripts/* examples/*.sh bench/*.sh tests/deploy/*.sh

format: $(VENV)/installed
	@clang-format -i $(FILES)
	$(VENV)/bin/ruff format --quiet
	$(DENO) fmt

tidy: $(patsubst %.c,$(BUILD)/obj/%.tidy,$(filter %.c,$(FILES)))

# A file is looked at again only when it or a header that it includes has changed.
$(BUILD)/obj/%.tidy: %.c .clang-tidy
	@mkdir -p $(@D)
	@echo "tidy $<"
	@$(CC) $(VISD_CFLAGS) -MM -MP -MT $@ -MF $@.d $<
	@clang-tidy --quiet $< -- $(VISD_CFLAGS) $(ISA) -fno-caret-diagnostics
	@touch $@

# ---- Tests ----

SUPPORT_OBJECTS := $(call objects,$(call find,tests/support,*.c))

include tests/fuzz/fuzz.mk

# The program with the stand-in engine, whose results are known to the pixel, and with allocators
# that fail when a test says so.
FALLIBLE := malloc calloc realloc reallocarray strdup vasprintf tsearch av_malloc av_murmur3_alloc
$(BUILD)/visd-blobs: $(CLI_OBJECTS) $(call objects,tests/support/blob_engine.c tests/server/faults.c) \
		$(BUILD)/libvisd.a
	$(LINK) $(FALLIBLE:%=-Wl,--wrap=%)

$(BUILD)/unit: $(call objects,$(call find,tests,test_*.c)) $(SUPPORT_OBJECTS) $(FUZZ_OBJECTS) \
		$(BUILD)/libvisd.a
	$(LINK) -lcriterion

# The real engine on its own, which build/unit cannot reach behind the stand-in.
PROBES := $(BUILD)/raw-outputs $(BUILD)/stage-outputs $(BUILD)/batch-outputs
$(PROBES): $(BUILD)/%-outputs: $(BUILD)/obj/tests/engine/%_outputs.o $(BUILD)/libvisd.a
	$(LINK)

ALLOCATORS := malloc calloc realloc reallocarray aligned_alloc strdup
PROBES += $(BUILD)/starved-engine
$(BUILD)/starved-engine: $(BUILD)/obj/tests/engine/starved_engine.o $(BUILD)/libvisd.a
	$(LINK) $(ALLOCATORS:%=-Wl,--wrap=%)

include tests/cuda.mk

# Left to themselves, sanitizers print a finding and Criterion still exits with 0.
SANITIZER_OPTIONS := ASAN_OPTIONS=abort_on_error=1:detect_stack_use_after_return=1 \
	UBSAN_OPTIONS=halt_on_error=1:abort_on_error=1:print_stacktrace=1 \
	LSAN_OPTIONS='suppressions="$(CURDIR)/tests/leaks.supp":print_suppressions=0' \
	TSAN_OPTIONS='halt_on_error=1:abort_on_error=1:suppressions="$(CURDIR)/tests/races.supp"'
# One more test than cores at a time, since many wait for a timeout.
PYTEST = $(SANITIZER_OPTIONS) BUILD=$(BUILD) $(VENV)/bin/pytest --quiet --numprocesses $$(($(JOBS) + 1))

# One Criterion test at a time: side by side, with different timeouts, its own runner leaks.
check: $(BUILD)/unit $(BUILD)/visd $(BUILD)/visd-blobs $(PROBES) $(CUDA_CHECKED) $(VENV)/installed
	$(SANITIZER_OPTIONS) $(BUILD)/unit --jobs 1
	$(PYTEST)

# Only with the stand-in engine: libgomp is not instrumented, so the real one looks full of races.
# And only through the programs: Criterion's runner crashes under ThreadSanitizer. What is left out
# uses the same threads as what is run.
check-threads: $(BUILD)/visd $(BUILD)/visd-blobs $(VENV)/installed
	$(PYTEST) -m stand_in --ignore tests/bench --ignore-glob '*/test_eval*' \
		--ignore tests/cli/test_track_identity.py --ignore tests/server/test_faults.py

# Every fault of which `check` tries a sample. It takes minutes.
faults: $(VENV)/installed
	@$(MAKE) $(IN_PARALLEL) $(ASAN) $(BUILD)/asan/visd-blobs
	FAULTS_ALL=1 $(SANITIZER_OPTIONS) BUILD=$(BUILD)/asan $(VENV)/bin/pytest -s tests/server/test_faults.py

# GCC's shared UBSan library ignores log_path beside ASan's, and conftest.py relies on that option.
ASAN := BUILD=$(BUILD)/asan LDFLAGS=-static-libubsan \
	CFLAGS='-O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined,float-cast-overflow'

test-asan:
	@$(MAKE) check $(ASAN)

test-tsan:
	@$(MAKE) check-threads BUILD=$(BUILD)/tsan CFLAGS='-O1 -g -fsanitize=thread'

test-packages:
	tests/deploy/packages.sh $(ARGS)

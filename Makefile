# make           builds build/visd, and its CUDA plug-in where there is nvcc
# make run       installs what is missing, builds, fetches the model and serves; ARGS adds flags
# make demo      the same, but draws the tracks of VIDEO into build/demo.mp4
# make test      installs what is missing, and runs every check
# make install   installs what is missing, builds, and copies the program, its man page, completion
#                and unit under $(DESTDIR)$(PREFIX)
# make deb       the same, but packs them into build/visd_*.deb
# CONTRIBUTING.md has the checks one by one.

BUILD ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
export VIDEO ?= examples/demo.mp4
VENV ?= build/venv
PYTHON ?= /usr/bin/python3
JOBS ?= $(shell nproc)

# The targets that install packages go on in a second make, which then finds the libraries.
IN_PARALLEL = --no-print-directory $(if $(findstring -j,$(MAKEFLAGS)),,-j$(JOBS))

.PHONY: all run demo install install-files deb clean libraries
.DELETE_ON_ERROR:

all: $(BUILD)/visd

run demo::
	@scripts/install-packages build
	@$(MAKE) $(IN_PARALLEL) all

run::
	$(BUILD)/visd serve $(ARGS)

demo::
	$(BUILD)/visd track "$$VIDEO" --out $(BUILD)/demo.jsonl --overlay $(BUILD)/demo.mp4 $(ARGS)
	@echo "Wrote $(BUILD)/demo.mp4 and $(BUILD)/demo.jsonl"

install:
	@scripts/install-packages build
	@$(MAKE) $(IN_PARALLEL) install-files

install-files: $(BUILD)/visd
	install -D -m 755 $< "$(DESTDIR)$(PREFIX)/bin/visd"
	$< --man-page > $(BUILD)/visd.1
	$< --completion > $(BUILD)/visd.bash
	install -D -m 644 $(BUILD)/visd.1 "$(DESTDIR)$(PREFIX)/share/man/man1/visd.1"
	install -D -m 644 $(BUILD)/visd.bash "$(DESTDIR)$(PREFIX)/share/bash-completion/completions/visd"
	install -D -m 644 deploy/visd.service "$(DESTDIR)$(PREFIX)/lib/systemd/system/visd.service"

deb:
	@scripts/install-packages deb
	@rm -rf $(BUILD)/deb $(BUILD)/visd_*.deb
	@$(MAKE) $(IN_PARALLEL) install-files DESTDIR=$(BUILD)/deb PREFIX=/usr
	scripts/make-deb $(BUILD)/deb $(BUILD)

clean:
	rm -rf $(BUILD)

# ---- Building ----

PACKAGES := libmicrohttpd libuv jansson libjpeg spng libwebp libwebpdemux libexif libavformat \
	libavcodec libavutil libswscale libcurl sqlite3 hiredis cairo
VISD_CFLAGS := -std=c11 -D_GNU_SOURCE -I. -Wall -Wextra -Werror -fno-math-errno -fopenmp -pthread \
	$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null)
LIBS = -Wl,--as-needed $(shell pkg-config --libs $(PACKAGES)) -ldnnl -lwslay -fopenmp -pthread -lm

# A file whose name ends in an instruction set is the only code built for it, and only on x86.
AVX512 := -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -ffp-contract=fast
%_avx2.o %_avx2.tidy: ISA := -mavx2 -mfma -ffp-contract=fast
%_avx512.o %_avx512.tidy: ISA := $(AVX512)
%_avx512bf16.o %_avx512bf16.tidy: ISA := $(AVX512) -mavx512bf16
FOREIGN := $(if $(filter x86_64%,$(shell $(CC) -dumpmachine 2>/dev/null)),,%_avx2.c %_avx512.c \
	%_avx512bf16.c)

find = $(filter-out $(FOREIGN),$(sort $(shell find $(wildcard $(1)) -name '$(2)')))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

LIBRARY := base proto engine sessions train server
CLI_OBJECTS := $(call objects,$(call find,cli,*.c))

libraries:
	@pkg-config --print-errors --short-errors --exists $(PACKAGES) || \
		! echo 'A library is missing: run scripts/install-packages build' >&2

$(BUILD)/obj/%.o: %.c | libraries
	@mkdir -p $(@D)
	@echo "cc $@"
	@$(CC) $(VISD_CFLAGS) $(ISA) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

# The compiler does not list what the assembler embeds.
$(BUILD)/obj/engine/models/built_in.o: $(wildcard models/*.safetensors)
$(BUILD)/obj/sessions/store/store_redis.o: sessions/store/store_redis.lua
$(BUILD)/obj/server/handle_web.o: $(call find,server/web,*.*)

$(BUILD)/libvisd.a: $(call objects,$(filter-out engine/cuda/%,$(call find,$(LIBRARY),*.c)))
	@rm -f $@ && $(AR) rcs $@ $^

LINK = @echo "ld $@" && $(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/visd: $(CLI_OBJECTS) $(BUILD)/libvisd.a
	$(LINK)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
include engine/cuda/cuda.mk
include tests/tests.mk
-include bench/bench.mk

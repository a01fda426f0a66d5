BUILD ?= build
CFLAGS ?= -O2 -g

PACKAGES := libmicrohttpd libuv jansson libjpeg spng libwebp libwebpdemux libexif libavformat \
	libavcodec libavutil libswscale libcurl sqlite3 cairo
VISD_CFLAGS := -std=c11 -D_GNU_SOURCE -I. -Wall -Wextra -Werror -fopenmp -pthread \
	$(shell pkg-config --cflags $(PACKAGES))
LIBS := -Wl,--as-needed $(shell pkg-config --libs $(PACKAGES)) -ldnnl -fopenmp -pthread -lm

LIBRARY_SOURCES := $(shell find base proto engine sessions train server -name '*.c' 2>/dev/null)
CLI_SOURCES := $(wildcard cli/*.c)
UNIT_SOURCES := $(shell find tests -name 'test_*.c')
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

$(BUILD)/visd: $(call objects,$(CLI_SOURCES)) $(BUILD)/libvisd.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/libvisd.a: $(call objects,$(LIBRARY_SOURCES))
	rm -f $@ && $(AR) rcs $@ $^

# A binary with the stand-in engine of tests/support, whose results are known to the pixel.
$(BUILD)/visd-blobs: $(call objects,$(CLI_SOURCES) tests/support/blob_engine.c) $(BUILD)/libvisd.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/unit: $(call objects,$(UNIT_SOURCES) $(wildcard tests/support/*.c)) $(BUILD)/libvisd.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -lcriterion -o $@

# A file whose name ends in an instruction set is the only code built for it.
$(BUILD)/obj/%_avx2.o: VISD_CFLAGS += -mavx2 -mfma -ffp-contract=fast
$(BUILD)/obj/%_avx512.o: VISD_CFLAGS += -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -ffp-contract=fast

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(VISD_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

# The CUDA plug-in. Included by the Makefile.
#
# `make` builds it where it finds nvcc and cuDNN. A target that cannot do without them installs
# NVIDIA's wheels into build/cuda.

NVCC_ON_PATH := $(realpath $(shell command -v nvcc))
CUDA_HOME ?= $(if $(NVCC_ON_PATH),$(NVCC_ON_PATH:/bin/nvcc=),/usr/local/cuda)
CUDNN_HEADER := $(wildcard $(addsuffix /cudnn_graph.h,$(CUDA_HOME)/include /usr/include \
	/usr/include/*-linux-gnu /usr/local/include))
HAS_CUDA := $(and $(wildcard $(CUDA_HOME)/bin/nvcc),$(CUDNN_HEADER))
TOOLKIT := $(if $(HAS_CUDA),$(CUDA_HOME),build/cuda)

build/cuda/bin/nvcc:
	PYTHON=$(PYTHON) scripts/install-cuda build/cuda

# Code for 8.0 also runs on 8.6 and 8.9. Newer GPUs compile the last one's PTX when they load it.
CUDA_ARCHS ?= 75 80 90
NVCC_FLAGS = -std=c++17 -O3 -DNDEBUG -I. --extended-lambda -Werror all-warnings -lineinfo \
	-Xcompiler -fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics \
	$(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS))

PLUGIN := $(BUILD)/libvisd-cuda.so
PLUGIN_SOURCES := $(call find,engine/cuda,*.c)
KERNEL_SOURCES := $(call find,engine/cuda,*.cu)

# $(call include_cuda,FILES) is for C files that include NVIDIA's headers.
define cuda_file_rules
$(1): VISD_CFLAGS += -fPIC -fvisibility=hidden -isystem $(TOOLKIT)/include
$(1): | $(TOOLKIT)/bin/nvcc
endef
include_cuda = $(eval $(call cuda_file_rules,$(call objects,$(1)) $(1:%.c=$(BUILD)/obj/%.tidy)))
$(call include_cuda,$(PLUGIN_SOURCES))

# cuDNN compiles some kernels with NVRTC, and the wheel of that cannot find its own other half.
NVRTC_LIBS := $(if $(HAS_CUDA),,-Wl,--no-as-needed -l:libnvrtc-builtins.so.13.0)
CUDA_LIBS = -L$(TOOLKIT)/lib64 -Wl,-rpath,"$(abspath $(TOOLKIT))/lib64" -lcudnn -lcublasLt \
	-lcudart_static $(NVRTC_LIBS)

$(BUILD)/obj/%.o: %.cu | $(TOOLKIT)/bin/nvcc
	@mkdir -p $(@D)
	@echo "nvcc $@"
	@$(TOOLKIT)/bin/nvcc $(NVCC_FLAGS) -MMD -MP -c $< -o $@

# The plug-in calls these in the program that loads it.
EXPORTED := status_set op_name graph_destroy plan_init plan_fini
LIBS += $(EXPORTED:%=-Wl,--export-dynamic-symbol=%)

$(PLUGIN): $(call objects,$(PLUGIN_SOURCES)) $(KERNEL_SOURCES:%.cu=$(BUILD)/obj/%.o)
	@echo "ld $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -shared $^ $(CUDA_LIBS) -o $@

ifneq ($(HAS_CUDA),)
all: $(PLUGIN)
install-files: install-plugin
else ifneq ($(NVCC_ON_PATH),)
all: | explain-cuda
endif

.PHONY: cuda install-plugin explain-cuda
cuda: $(BUILD)/visd $(PLUGIN)

install-plugin: $(PLUGIN)
	install -D -m 644 $< "$(DESTDIR)$(PREFIX)/lib/visd/libvisd-cuda.so"

explain-cuda:
	@echo "Found nvcc but not cuDNN 9, so this visd is for the CPU; see docs/gpu.md"

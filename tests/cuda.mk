# The plug-in on an emulated GPU, and the checks for a real one. Included by tests/tests.mk.

EMULATED_PLUGIN := $(BUILD)/libvisd-cuda-emulated.so
EMULATOR_SOURCES := $(call find,tests/engine/cuda,*.c)
$(call include_cuda,$(EMULATOR_SOURCES) tests/engine/library_plans.c)

# Guarding every local variable would make the emulator several times slower.
UNGUARDED := --param asan-stack=0
$(call objects,$(EMULATOR_SOURCES)): CPPFLAGS += $(UNGUARDED)

# A kernel reads its buffers as packs of several types.
$(BUILD)/obj/%.emulated.o: %.cu | $(TOOLKIT)/bin/nvcc
	@mkdir -p $(@D)
	@echo "c++ $@"
	@$(CXX) -x c++ -std=c++17 -I. -isystem $(TOOLKIT)/include -include tests/engine/cuda/shim.h \
		-Wall -Wextra -Werror -Wno-unknown-pragmas -fPIC -fvisibility=hidden -fno-exceptions \
		-fno-rtti -fno-strict-aliasing $(UNGUARDED) $(CFLAGS) -MMD -MP -c $< -o $@

$(EMULATED_PLUGIN): $(call objects,$(PLUGIN_SOURCES) $(EMULATOR_SOURCES)) \
		$(KERNEL_SOURCES:%.cu=$(BUILD)/obj/%.emulated.o)
	@echo "ld $@"
	@$(CC) $(CFLAGS) -shared $^ -lm -o $@

# Under AddressSanitizer, cuDNN finds its other libraries only by the old kind of run path.
WRAPPED := cudnnBackendSetAttribute cudnnBackendExecute cublasLtMatmulAlgoGetHeuristic
$(BUILD)/library-plans: $(call objects,tests/engine/library_plans.c base/status.c \
		$(addprefix engine/cuda/,assets.c cublas.c cudnn.c gpu.c))
	@echo "ld $@" && $(CC) $(CFLAGS) $(LDFLAGS) $^ $(WRAPPED:%=-Wl,--wrap=%) $(CUDA_LIBS) \
		-Wl,--disable-new-dtags -o $@

# The real plug-in is compiled, linked and loaded, and then finds no driver.
CUDA_CHECKED := $(PLUGIN) $(EMULATED_PLUGIN) $(BUILD)/library-plans

# ---- On a real GPU ----

# NVIDIA's wheel of it cannot start a program, so build/cuda has none.
COMPUTE_SANITIZER ?= $(firstword $(wildcard $(TOOLKIT)/bin/compute-sanitizer) compute-sanitizer)
ON_GPU := TEST_CUDA_PLUGIN=$(abspath $(PLUGIN))
GPU_UNIT := $(BUILD)/unit --jobs 1 --filter

# gpu-ready does all that needs the network, and needs no GPU.
.PHONY: gpu-ready gpu-test
gpu-ready:
	@scripts/install-packages test
	@$(MAKE) $(IN_PARALLEL) cuda $(BUILD)/unit $(VENV)/installed
	$(BUILD)/visd pull
	@command -v $(COMPUTE_SANITIZER) || ! echo "gpu-test also needs compute-sanitizer on the PATH:" \
		"it is in NVIDIA's toolkit, and in conda-forge's cuda-sanitizer-api"

# The libraries try calls that fail on purpose, so those are no finding.
gpu-test: cuda $(BUILD)/unit $(VENV)/installed
	$(ON_GPU) $(GPU_UNIT) 'cuda/*'
	$(ON_GPU) BUILD=$(BUILD) $(VENV)/bin/pytest --quiet tests/engine/test_cuda.py
	for tool in memcheck racecheck synccheck; do \
		$(ON_GPU) $(COMPUTE_SANITIZER) --tool $$tool --target-processes all --error-exitcode 1 \
			--report-api-errors no $(GPU_UNIT) 'cuda/*@(fp16|kept)*' || exit; \
	done

# Comparisons with other runtimes. Included by the Makefile; ARGS adds flags.

PEERS ?= build/peers

# PyTorch and the rest take gigabytes, so they stay out of the tests' environment.
$(PEERS)/installed: bench/requirements.txt
	test -x $(PEERS)/bin/pip || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	@touch $@

PEER_CACHE ?= $(BUILD)/peer-cache

.PHONY: bench accuracy

bench: $(BUILD)/visd $(PEERS)/installed
	BUILD=$(BUILD) $(PEERS)/bin/python bench/speed.py --cache "$(PEER_CACHE)" $(ARGS)

.PHONY: bench-mask2former
bench-mask2former: $(BUILD)/visd $(PEERS)/installed
	BUILD=$(BUILD) PYTHONPATH=tests $(PEERS)/bin/python bench/speed_mask2former.py \
		--cache "$(PEER_CACHE)" $(ARGS)

accuracy: $(BUILD)/visd $(VENV)/installed
	BUILD=$(BUILD) $(VENV)/bin/python bench/accuracy.py \
		"$(or $(DATASET),$(error name a COCO set: make accuracy DATASET=DIR))" $(ARGS)

.PHONY: limits
limits: $(BUILD)/visd-blobs $(VENV)/installed
	BUILD=$(BUILD) PYTHONPATH=tests:tests/server $(VENV)/bin/python bench/limits.py $(ARGS)

# VISD=build/visd-blobs, once that is built, soaks the stand-in engine.
.PHONY: soak transports waits
soak transports waits: $(BUILD)/visd $(VENV)/installed
	BUILD=$(BUILD) $(VENV)/bin/python bench/$@.py $(ARGS)

# The models against transformers. ARGS may be --record, or for DETR name images.
.PHONY: parity parity-mask2former
parity-mask2former: $(BUILD)/stage-outputs $(PEERS)/installed
	BUILD=$(BUILD) PYTHONPATH=tests $(PEERS)/bin/python bench/parity_mask2former.py $(ARGS)

parity: $(BUILD)/visd $(BUILD)/raw-outputs $(PEERS)/installed
	$(PEERS)/bin/python bench/parity.py --build $(BUILD) $(ARGS)

# The trackers beside their peers. MOT names MOT or MOTS sets, and DAVIS a DAVIS set.
REPLAY ?= $(BUILD)/replay
.PHONY: bench-tracking
bench-tracking: $(BUILD)/visd $(BUILD)/tracker-time $(PEERS)/installed
	$(BUILD)/tracker-time
	BUILD=$(BUILD) $(PEERS)/bin/python bench/tracking.py --replay "$(REPLAY)" \
		$(if $(MOT),--mot $(MOT)) $(if $(DAVIS),--davis "$(DAVIS)") $(ARGS)

.PHONY: bench-stores
bench-stores: $(BUILD)/store-time
	BUILD=$(BUILD) bench/stores.sh

$(BUILD)/tracker-time $(BUILD)/store-time: $(BUILD)/%-time: $(BUILD)/obj/bench/%_time.o $(BUILD)/libvisd.a
	$(LINK)

# What a GPU serves, and what the host could feed an engine that takes no time.
.PHONY: gpu-bench ceiling
gpu-bench: cuda $(VENV)/installed
	BUILD=$(BUILD) $(VENV)/bin/python bench/gpu.py $(ARGS)

ceiling: $(BUILD)/visd-null $(VENV)/installed
	VISD=$< $(VENV)/bin/python bench/gpu.py --ceiling $(ARGS)

$(BUILD)/visd-null: $(CLI_OBJECTS) $(BUILD)/obj/bench/null_engine.o $(BUILD)/libvisd.a
	$(LINK)

# Ids on clips of pasted objects. ARGS names a COCO instances file and its folder of images.
.PHONY: bench-identity
bench-identity: $(BUILD)/visd $(VENV)/installed
	BUILD=$(BUILD) $(VENV)/bin/python bench/identity.py $(ARGS) --replay "$(REPLAY)"

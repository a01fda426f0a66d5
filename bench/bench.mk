# Comparisons with other runtimes. Included by the Makefile; ARGS adds flags.

PEERS ?= build/peers

# PyTorch and the rest take gigabytes, so they stay out of the tests' environment.
$(PEERS)/installed: bench/requirements.txt
	test -x $(PEERS)/bin/pip || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	@touch $@

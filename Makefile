PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
SERVERS := $(VENV)/.servers
# On Linux, PyPI's torch brings gigabytes of CUDA. So without an NVIDIA driver it comes from PyTorch's index of CPU
# builds, unless pip has been given an index of your own. `make TORCH_INDEX=` always uses pip's own.
TORCH_INDEX ?= $(if $(shell command -v nvidia-smi || $(PYTHON) -m pip config list | grep index-url),,https://download.pytorch.org/whl/cpu)

.PHONY: run up play test pytest lint install constraints

# EXTRAS names optional dependencies to install first, as in `make run EXTRAS=control`.
run: $(READY) $(EXTRAS:%=$(VENV)/.extra-%)
	$(BIN)/prowl run $(ARGS)

up: $(READY)
	$(BIN)/prowl up $(ARGS)

play: $(READY)
	$(BIN)/prowl play --train $(ARGS)

test: lint pytest

# Two workers with a thread each are faster than one with two. Ray's workers mustn't yield to the other.
pytest: $(SERVERS)
	OMP_NUM_THREADS=1 RAY_worker_niceness=0 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	-$(if $(TORCH_INDEX),$(BIN)/pip install --constraint constraints.txt --no-deps --retries 1 --index-url $(TORCH_INDEX) torch)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m infra.conda
	touch $@

$(VENV)/.extra-%: $(READY)
	$(BIN)/pip install --constraint constraints.txt --editable '.[$*]'
	touch $@

# PostgreSQL and SeaweedFS.
$(SERVERS): $(READY)
	$(BIN)/python -m infra.conda --all
	touch $@

# Pins what the environment has now. Upgrade in it first.
constraints:
	$(BIN)/pip freeze --all --exclude-editable --exclude pip | sed 's/+cpu$$//' > constraints.txt

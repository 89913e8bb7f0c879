PYTHON ?= python3
VENV ?= .venv
CONFIG ?= ridge.yaml
BIN := $(VENV)/bin
OLDEST := $(VENV)-oldest
# One process per core, up to four. Idle threads sleep, since spinning would take the other processes' cores.
TEST_THREADS := OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: train test test-oldest lint benchmark

# Takes further flags: make train CONFIG=lasso.yaml ARGS="--data.source=houses.csv --data.target=price"
train: $(VENV)/.installed
	$(BIN)/python scripts/train.py --config $(CONFIG) $(ARGS)

test: $(VENV)/.installed-dev $(VENV)/hub
	$(TEST_THREADS) $(BIN)/python $(PYTEST) $(ARGS)

# The same tests on the lowest versions that pyproject.toml declares, in an environment of their own.
test-oldest: $(OLDEST)/.installed
	$(TEST_THREADS) NUMBA_CACHE_DIR=$(abspath $(OLDEST))/kernels $(OLDEST)/bin/python $(PYTEST) $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

# For the test on a pretrained model. It lies apart, since in the environment torchmetrics would import it at every start.
$(VENV)/hub: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --target $@ transformers

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(PYTHON) scripts/oldest.py > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/python -m pip install --constraint $(OLDEST)/constraints.txt --editable ".[dev]"
	touch $@

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$*]"
	touch $@ $(VENV)/.installed

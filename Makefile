PYTHON ?= python3
VENV ?= .venv
CONFIG ?= ridge.yaml
BIN := $(VENV)/bin

.PHONY: train test lint benchmark

# Takes further flags: make train CONFIG=lasso.yaml ARGS="--data.source=houses.csv --data.target=price"
train: $(VENV)/.installed
	$(BIN)/python scripts/train.py --config $(CONFIG) $(ARGS)

# One process per core, up to four. Idle threads sleep, since spinning would take the other processes' cores.
test: $(VENV)/.installed-dev $(VENV)/hub
	OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive \
		$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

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

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$*]"
	touch $@ $(VENV)/.installed

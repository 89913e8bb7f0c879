PYTHON ?= python3
VENV ?= .venv
CONFIG ?= ridge.yaml
BIN := $(VENV)/bin

.PHONY: train test lint benchmark

# Takes further flags: make train CONFIG=lasso.yaml ARGS="--data.source=houses.csv --data.target=price"
train: $(VENV)/.installed
	$(BIN)/python scripts/train.py --config $(CONFIG) $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$*]"
	touch $@ $(VENV)/.installed

PYTHON ?= python3
VENV ?= .venv
# Extra requirements or options for the installer, such as pinned versions.
PINS ?=
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test lint bench

demo: $(VENV)/installed
	$(BIN)/structured-mixers demo

test: $(VENV)/installed
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A peer that cannot be installed is reported as missing.
bench: $(VENV)/installed
	-$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[peers]'
	$(BIN)/python -m structured_mixers.benchmarks $(ARGS)

# Editable, because inside a clone only an editable install finds structured_mixers.train.
$(VENV)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(INSTALL) --editable '.[dev]' $(PINS)
	touch $@

VENV ?= .venv
# A version or an interpreter. uv downloads a version that the machine lacks.
PYTHON ?= $(shell cat .python-version)
# Extra requirements or options for the installer, such as pinned versions.
PINS ?=
# Test files, if not all.
TESTS ?=
BIN := $(VENV)/bin
UV := $(VENV)-uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test lint docs bench

demo: $(VENV)/installed
	$(BIN)/structured-mixers demo

test: $(VENV)/installed
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal $(TESTS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed
	$(INSTALL) --editable '.[docs]' $(PINS)
	$(BIN)/mkdocs build --strict

# A peer that cannot be installed is reported as missing.
bench: $(VENV)/installed
	-$(INSTALL) --editable '.[$(if $(findstring --plan,$(ARGS)),plan,peers)]'
	$(BIN)/python -m structured_mixers.benchmarks $(ARGS)

# Editable, because inside a clone only an editable install finds structured_mixers.train.
$(VENV)/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear --seed --python $(PYTHON) $(VENV)
	$(INSTALL) --editable '.[dev]' $(PINS)
	touch $@

$(UV):
	python3 -m venv $(VENV)-uv
	$(VENV)-uv/bin/pip install --quiet --disable-pip-version-check uv

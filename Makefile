# Every target sets up what it needs, in a virtual environment beside this file.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow check format docs setup

demo: $(VENV)/has-jctr
	$(BIN)/python -m jctr.train demo

# These programs are tiny, and LLVM would spend longer optimising them than they run.
test: $(VENV)/has-dev
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(PYTEST) -m "not slow"

test-slow: $(VENV)/has-docs
	$(PYTEST) -m slow

check: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/has-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(VENV)/has-docs
	$(BIN)/python -m mkdocs build --strict

setup: $(VENV)/has-docs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-jctr: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/has-jctr

$(VENV)/has-docs: docs/requirements.txt $(VENV)/has-dev
	$(BIN)/python -m pip install --quiet --requirement $<
	touch $@

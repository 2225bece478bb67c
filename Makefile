# Every target sets up what it needs, in a virtual environment beside this file.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal --durations 10

# Some containers set this, and each process that a test starts would then compile all its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-exhaustive check format docs setup

demo: $(VENV)/has-jctr
	$(BIN)/python -m jctr.train demo

# Most of these programs are tiny, and LLVM would spend longer optimising them than they run.
test test-slow: export JAX_DISABLE_MOST_OPTIMIZATIONS = 1

test: $(VENV)/has-dev
	$(PYTEST) -m "not slow and not exhaustive" $(TESTS)

test-slow: $(VENV)/has-docs
	$(PYTEST) -m "slow and not exhaustive" $(TESTS)

test-exhaustive: $(VENV)/has-docs
	$(PYTEST) -m exhaustive $(TESTS)

check: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/has-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(VENV)/has-docs
	$(BIN)/python docs/generate.py
	$(BIN)/python -m mkdocs build --strict

setup: $(VENV)/has-docs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-jctr: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/has-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/has-jctr

$(VENV)/has-docs: docs/requirements.txt $(VENV)/has-dev
	$(INSTALL) --requirement $<
	touch $@

WINDOWS := $(filter Windows_NT,$(OS))
PYTHON ?= $(if $(WINDOWS),py -,python)$(shell cat .python-version)
BIN := .venv/$(if $(WINDOWS),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: setup demo test test-quick lint

setup: .venv/for-tests

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(INSTALL) .
	touch $@

.venv/for-tests: .venv/installed
	$(INSTALL) ".[dev,text,mlflow]"
	$(BIN)/python -m raykt.install_gensim
	$(BIN)/python -m tests.pretrained_models
	touch $@

demo: .venv/installed
	$(BIN)/raykt demo

test: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

test-quick: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m "not slow"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

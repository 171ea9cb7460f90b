PYTHON ?= python3
BIN := .venv/bin
EXTRAS := local,train,serve,parquet,audit,ray,dev

.PHONY: setup demo test lint test-integrations benchmark-peer

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@

demo: setup
	$(BIN)/rubricate score examples/support/rollouts.jsonl --rubric examples/support/rubric.yaml --table

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# llama-server comes from PATH if it is there, else from conda-forge.
test-integrations: setup $(if $(shell command -v llama-server),,.tools/llama/bin/llama-server)
	PATH="$$PATH:$(CURDIR)/.tools/llama/bin" $(BIN)/pytest -m integration -rs

.tools/llama/bin/llama-server:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/llama --channel conda-forge llama.cpp

# autorubric, which two benchmarks compare with, gets an environment of its own.
benchmark-peer:
	$(PYTHON) -m venv .tools/autorubric
	.tools/autorubric/bin/pip install --quiet autorubric==1.6.1

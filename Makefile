PYTHON ?= python3
VENV ?= .venv
# The demo's encoder. If its weights cannot be had, the demo uses `lite`.
ENCODER ?= ViT-B-16-quickgelu:openai
BENCH ?= trainer ip_omp embedding sweep memory accuracy ablation plenty shortcut
PYTEST_ARGS ?=

BIN := $(VENV)/bin
CLUSTER := .cluster
export PATH := $(abspath $(BIN)):$(abspath $(CLUSTER))/bin:$(PATH)

.PHONY: setup demo lint test test-slow setup-cluster test-cluster bench

setup: $(VENV)/.ready

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(VENV)/.ready: $(VENV)/.installed
	$(BIN)/ccr fetch-encoder lite
	test '$(ENCODER)' = lite || $(BIN)/ccr fetch-encoder '$(ENCODER)' || echo 'The demo will use the lite encoder.'
	touch $@

demo: setup
	$(BIN)/ccr demo
	@echo 'To use ccr in this shell, run: source $(BIN)/activate'

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test: setup
	$(BIN)/pytest -m 'not slow and not cluster' $(PYTEST_ARGS)

test-slow: setup
	$(BIN)/pytest -m 'slow and not cluster' $(PYTEST_ARGS)

setup-cluster: setup $(CLUSTER)/.ready

$(CLUSTER)/.ready: tests/kubernetes/programs.txt
	@command -v micromamba >/dev/null || { echo 'This needs micromamba: https://mamba.readthedocs.io' >&2; exit 2; }
	micromamba create --yes --quiet --prefix '$(abspath $(CLUSTER))' --override-channels --channel conda-forge --file $<
	touch $@

test-cluster: setup-cluster
	$(BIN)/pytest -m cluster $(PYTEST_ARGS)

bench: setup
	for name in $(BENCH); do $(BIN)/python -m benchmarks.$$name || exit; done

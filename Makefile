PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
VENV ?= .venv
# The demo uses siglip2, and the quick tests use both.
ENCODERS ?= lite siglip2
BENCH ?= trainer embedding memory accuracy ablation meaning review
PYTEST_ARGS ?=
# How many processes share the quick tests. Each starts a Ray. With 0, pytest's own runs them.
TEST_PROCESSES ?= 2

# For `make image`. With BASE=stand-in, the base is made from Debian's packages, and none is pulled.
IMAGE ?= localhost/ccr-ray
BASE ?= docker.io/library/python:3.11-slim
BUILD_FLAGS ?=
# Runs a command with no network but loopback.
ISOLATE ?= unshare --net sh -c 'ip link set lo up && "$$@"' isolated

BIN := $(VENV)/bin
CLUSTER := .cluster
LOWEST := $(VENV)/lowest
# The tests that reach the dependencies whose lowest version is not the pinned one.
LOWEST_TESTS ?= tests/cli tests/io/test_files.py tests/io/test_storage.py tests/method/test_config.py \
	tests/method/test_model.py tests/sweep/test_front.py tests/sweep/test_search.py \
	tests/sweep/test_space.py tests/report/test_html.py tests/tracking
# A third of the installed source, which ccr-ray never imports.
UNUSED := /tests/|/ray/(rllib|llm)/|/torch/testing/_internal/|/transformers/models/(?!auto|bert|clip|llama|siglip)[^/]+/
SITE_PACKAGES := import site; print(site.getsitepackages()[0])
# The installed packages that `make setup` compiles to bytecode.
COMPILED ?= $(VENV)/lib

export PATH := $(abspath $(BIN)):$(abspath $(CLUSTER))/bin:$(PATH)
# Each of a sweep's many processes would compile again whatever has no bytecode.
unexport PYTHONDONTWRITEBYTECODE

.DELETE_ON_ERROR:
.PHONY: setup encoders kernels demo lint test setup-slow test-slow setup-newest test-newest \
	setup-lowest test-lowest setup-cluster test-cluster image test-image bench gpu-check

setup: $(VENV)/.ready

# pip would compile every file, on one core.
$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '$(UNUSED)' ccr_ray $(COMPILED) || true
	touch $@

$(VENV)/.ready: $(VENV)/.installed
	$(MAKE) --no-print-directory --jobs 2 encoders kernels
	touch $@

encoders: $(VENV)/.installed
	for spec in $(ENCODERS); do $(BIN)/ccr fetch-encoder "$$spec" || exit; done

kernels: $(VENV)/.installed
	$(BIN)/python -m tests.warm_up

demo: setup
	$(BIN)/ccr demo
	@echo 'To use ccr in this shell, run: source $(BIN)/activate'

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test: setup
	$(BIN)/pytest -m 'not slow and not cluster' -n $(TEST_PROCESSES) --dist loadfile $(PYTEST_ARGS)

setup-slow: $(VENV)/.slow-models $(VENV)/serving/.ready $(VENV)/onnx/.ready

# Where users deploy, with no ccr-ray: a logged model's requirements, and an ONNX file's.
$(VENV)/serving.txt: $(VENV)/.installed ccr_ray/tracking/pyfunc.py
	$(BIN)/python -c 'from ccr_ray.tracking.pyfunc import requirements as r; print(*r(), sep="\n")' > $@

$(VENV)/onnx.txt: $(VENV)/.installed
	printf '%s\n' numpy onnxruntime pillow > $@

$(VENV)/serving/.ready $(VENV)/onnx/.ready: $(VENV)/%/.ready: $(VENV)/%.txt
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/pip --python $(@D) install --quiet --no-compile --constraint constraints.txt --requirement $<
	touch $@

# The paper's encoder (600 MB), and a language model for `ccr suggest --llm` (270 MB).
$(VENV)/.slow-models: $(VENV)/.installed
	$(BIN)/ccr fetch-encoder ViT-B-16-quickgelu:openai
	$(BIN)/hf download --quiet HuggingFaceTB/SmolLM2-135M-Instruct --include '*.json' \
		--include model.safetensors --include merges.txt
	touch $@

test-slow: setup setup-slow
	$(BIN)/pytest -m 'slow and not cluster' $(PYTEST_ARGS)

setup-newest test-newest: %-newest:
	$(MAKE) --no-print-directory $* PYTHON='$(NEWEST_PYTHON)' VENV='$(VENV)/newest'

setup-lowest: $(LOWEST)/.ready

# An environment of only the lowest versions, which takes every other package from the main one.
$(LOWEST)/.ready: $(VENV)/.installed
	$(BIN)/python -m venv --clear --without-pip $(LOWEST)
	echo "import site; site.addsitedir('$$($(BIN)/python -c '$(SITE_PACKAGES)')')" \
		> "$$($(LOWEST)/bin/python -c '$(SITE_PACKAGES)')/main.pth"
	$(BIN)/python -m tests.floors > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip install --quiet --only-binary :all: --requirement $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip check
	touch $@

# The newer platformdirs behind it declares a pytest plugin that the lowest lacks.
test-lowest: setup setup-lowest
	$(LOWEST)/bin/python -m pytest -p no:platformdirs -m 'not slow' $(LOWEST_TESTS) $(PYTEST_ARGS)

setup-cluster: $(CLUSTER)/.ready

$(CLUSTER)/.ready: tests/kubernetes/programs.txt
	@command -v micromamba >/dev/null || { echo 'This needs micromamba: https://mamba.readthedocs.io' >&2; exit 2; }
	micromamba create --yes --quiet --prefix '$(abspath $(CLUSTER))' --override-channels --channel conda-forge --file $<
	touch $@

test-cluster: setup setup-cluster
	$(BIN)/pytest -m 'cluster and not image' $(PYTEST_ARGS)

# It needs root and buildah, but neither a daemon nor cgroups.
image:
	test '$(BASE)' != stand-in || tests/kubernetes/stand_in_base.sh stand-in
	buildah build --isolation chroot --file k8s/Dockerfile --tag $(IMAGE) \
		--build-arg BASE=$(BASE) $(BUILD_FLAGS) .
	buildah images $(IMAGE)

test-image: setup setup-cluster image
	CCR_TEST_IMAGE=$(IMAGE) $(ISOLATE) $(BIN)/pytest -m image tests/kubernetes $(PYTEST_ARGS)

bench: setup
	for name in $(BENCH); do $(BIN)/python -m benchmarks.$$name || exit; done

# It downloads no model. Without a GPU the tests skip, and the table is the CPU's.
gpu-check: $(VENV)/.installed
	$(BIN)/pytest --quiet -m gpu tests/method tests/embedding $(PYTEST_ARGS)
	$(BIN)/python -m benchmarks.gpu

PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
VENV ?= .venv
# The path of uv, which then installs the extra test environments in place of pip.
UV ?=
# The demo uses siglip2, and the quick tests use both.
ENCODERS ?= lite siglip2
BENCH ?= trainer embedding memory accuracy ablation meaning review
PYTEST_ARGS ?=
# How many processes share the quick tests. Each starts its own Ray. With 0, pytest starts none.
TEST_PROCESSES ?= 2

# For `make image`. BASE=stand-in builds a base image from Debian's packages, and pulls none.
IMAGE ?= localhost/ccr-ray
BASE ?= docker.io/library/python:3.11-slim
BUILD_FLAGS ?=
# Runs a command with no network but loopback.
ISOLATE ?= unshare --net sh -c 'ip link set lo up && "$$@"' isolated

BIN := $(VENV)/bin
CLUSTER := .cluster
NEWEST := $(VENV)/newest
LOWEST := $(VENV)/lowest
# The tests that reach the dependencies whose lowest version is not the pinned one.
LOWEST_TESTS ?= tests/cli tests/io/test_files.py tests/io/test_storage.py tests/method/test_config.py \
	tests/method/test_model.py tests/sweep/test_front.py tests/sweep/test_search.py \
	tests/sweep/test_space.py tests/report/test_html.py tests/tracking
# A third of the installed source, which ccr-ray never imports.
UNUSED := /tests/|/ray/(rllib|llm)/|/torch/testing/_internal/|/transformers/models/(?!auto|bert|clip|llama|siglip)[^/]+/
SITE_PACKAGES := import site; print(site.getsitepackages()[0])
QUICK_TESTS = -m 'not slow and not cluster' -n $(TEST_PROCESSES) --dist loadfile

# $(call install,ENVIRONMENT) PACKAGES installs the pinned versions, with no bytecode.
with_pip = $(BIN)/python -m pip --python $(1) install --no-compile
with_uv = $(UV) pip install --python $(1)
install = $(if $(UV),$(with_uv),$(with_pip)) --quiet --constraint constraints.txt

export PATH := $(abspath $(BIN)):$(abspath $(CLUSTER))/bin:$(PATH)
# Otherwise each of a sweep's many processes would compile the same modules again.
unexport PYTHONDONTWRITEBYTECODE

.DELETE_ON_ERROR:
.PHONY: setup encoders kernels demo lint test setup-slow test-slow setup-newest test-newest \
	setup-lowest test-lowest setup-cluster test-cluster image test-image bench gpu-check

setup: $(VENV)/.ready

# compileall uses every core and skips unused files. pip would do neither.
$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '$(UNUSED)' ccr_ray $(VENV)/lib || true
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

# Their arrays are small, so a second thread in each process would only wait.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest $(QUICK_TESTS) $(PYTEST_ARGS)

setup-slow: $(VENV)/.slow-models $(VENV)/serving/.ready $(VENV)/onnx/.ready

# Two environments like a user's server, without ccr-ray: for a logged model, and for an ONNX file.
$(VENV)/serving.txt: $(VENV)/.installed ccr_ray/tracking/pyfunc.py
	$(BIN)/python -c 'from ccr_ray.tracking.pyfunc import requirements as r; print(*r(), sep="\n")' > $@

$(VENV)/onnx.txt: $(VENV)/.installed
	printf '%s\n' numpy onnxruntime pillow > $@

$(VENV)/serving/.ready $(VENV)/onnx/.ready: $(VENV)/%/.ready: $(VENV)/%.txt
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(call install,$(@D)) -r $<
	touch $@

# The paper's encoder (600 MB), and a language model for `ccr suggest --llm` (270 MB).
$(VENV)/.slow-models: $(VENV)/.installed
	$(BIN)/ccr fetch-encoder ViT-B-16-quickgelu:openai
	$(BIN)/hf download --quiet HuggingFaceTB/SmolLM2-135M-Instruct --include '*.json' \
		--include model.safetensors --include merges.txt
	touch $@

test-slow: setup setup-slow
	$(BIN)/pytest -m 'slow and not cluster' $(PYTEST_ARGS)

setup-newest: $(NEWEST)/.ready

$(NEWEST)/.ready: pyproject.toml constraints.txt $(if $(UV),,$(VENV)/.installed)
	$(NEWEST_PYTHON) -m venv --clear --without-pip $(NEWEST)
	$(call install,$(NEWEST)) --editable '.[dev]'
	touch $@

test-newest: setup setup-newest
	$(NEWEST)/bin/pytest $(QUICK_TESTS) $(PYTEST_ARGS)

setup-lowest: $(LOWEST)/.ready

# An environment of only the lowest versions, which takes every other package from the main one.
$(LOWEST)/.ready: $(VENV)/.installed
	$(BIN)/python -m venv --clear --without-pip $(LOWEST)
	echo "import site; site.addsitedir('$$($(BIN)/python -c '$(SITE_PACKAGES)')')" \
		> "$$($(LOWEST)/bin/python -c '$(SITE_PACKAGES)')/main.pth"
	$(BIN)/python -m tests.floors > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip install --quiet --no-compile --only-binary :all: -r $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip check
	touch $@

# The main environment's platformdirs declares a pytest plugin that the lowest version lacks.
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

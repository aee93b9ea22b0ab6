# Each target first installs and builds whatever it needs. ARGS goes to the program that it runs.
BIN := .venv/bin
BUILD ?= build/release
SANITIZED := build/sanitized
JOBS ?= $(shell nproc)

CPP_FILES = $(shell find codegen csrc examples tests -name '*.cpp' -o -name '*.h')
TIDY_FILES ?= $(filter-out examples/%,$(filter %.cpp,$(CPP_FILES)))

export PYTHONPATH := $(CURDIR)/python

.PHONY: build demo bench compare tune test test-full test-newest test-install test-sanitized test-sanitized-gpu
.PHONY: compare-source fuzz lint format stubs wheel clean setup toolchains configure configure-sanitized

build: configure
	cmake --build $(BUILD) -j $(JOBS) --target _C

demo: build
	$(BIN)/python examples/decoder_layer.py $(ARGS)

bench: build
	$(BIN)/python -m benchmarks $(ARGS)

compare: build
	$(BIN)/python -m benchmarks.compare $(ARGS)

tune: build
	$(BIN)/python -m benchmarks.tune $(ARGS)

compare-source: build
	$(BIN)/python -m scripts.compare_source $(or $(ARGS),HEAD)

test-full: override ARGS += --full
test test-full: export TILE_FALLBACK := error
test test-full: export TILE_CACHE_DIR := $(CURDIR)/build/cache
test test-full: configure toolchains
	cmake --build $(BUILD) -j $(JOBS)
	GTEST_BRIEF=1 ctest --test-dir $(BUILD) --verbose --no-tests=error
	$(BIN)/python -m pytest -q -n $(JOBS) --maxprocesses 8 $(ARGS)

# The tests that lean on PyTorch the most. They use its internals even in an untested release, which
# is how one comes to be tested.
NEWEST_TESTS = $(wildcard $(addprefix tests/python/,torch frontend/test_call_state.py \
  frontend/test_host_code.py language/test_f*.py language/test_ops.py ops/test_transforms.py))

test-newest: build
	@scripts/setup.sh --newest
	@.venv/newest/bin/python -c 'import torch; print("PyTorch", torch.__version__)'
	TILE_TORCH_INTERNALS=1 .venv/newest/bin/python -m pytest -q -n $(JOBS) --maxprocesses 8 \
	  --modes=cpu $(NEWEST_TESTS) $(ARGS)

test-install: wheel
	$(BIN)/python -m pytest -v tests/install $(ARGS)

test-sanitized: configure-sanitized
	cmake --build $(SANITIZED) -j $(JOBS) --target gtests
	GTEST_BRIEF=1 TILE_CACHE_DIR=$(CURDIR)/build/cache \
	  ctest --test-dir $(SANITIZED) --verbose --no-tests=error $(ARGS)

test-sanitized-gpu: build
	$(BIN)/python tests/python/support/gpu_sanitizer.py memcheck $(ARGS)
	$(BIN)/python tests/python/support/gpu_sanitizer.py racecheck $(ARGS)

fuzz: build configure-sanitized
	cmake --build $(SANITIZED) -j $(JOBS) --target fuzzers
	$(BIN)/python tests/fuzz/run.py $(SANITIZED)/tests/fuzz $(ARGS)

lint: configure
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@echo clang-format && $(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	@echo clang-tidy && echo $(TIDY_FILES) | xargs -n 1 -P $(JOBS) $(BIN)/clang-tidy --quiet -p $(BUILD)
	@echo "lint: no findings"

format: setup
	$(BIN)/ruff check --select I --fix --quiet
	$(BIN)/ruff format
	@echo clang-format && $(BIN)/clang-format -i $(CPP_FILES)

stubs: build
	$(BIN)/python scripts/stubs.py

# setuptools would pack files that an earlier build left in its folders. auditwheel tags the wheel
# with the glibc that it needs, and adds the libraries that not every system has.
wheel: setup
	rm -rf build/setuptools python/*.egg-info dist
	$(BIN)/python -m build --no-isolation --skip-dependency-check --sdist --wheel
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --exclude libtorch_cpu.so -w dist dist/*.whl
	rm dist/*-linux_*.whl

clean:
	rm -rf build dist python/*.egg-info python/torch_tile/_C.*.so python/torch_tile/lib python/torch_tile/include

setup:
	@scripts/setup.sh

toolchains: setup
	@scripts/setup.sh --toolchains

# Ninja brings its own file up to date, which finds new sources.
configure: $(BUILD)/build.ninja
	@cmake --build $(BUILD) --target build.ninja >/dev/null

configure-sanitized: setup
	@scripts/setup.sh --sanitizers
	cmake -S . -B $(SANITIZED) -G Ninja -DTILE_SANITIZE=ON -DTILE_BUILD_TESTS=ON -DTILE_LINK_IN_TREE=OFF \
	  -DCMAKE_CXX_COMPILER=$$(scripts/setup.sh --print-clang) -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python

$(BUILD)/build.ninja: | setup
	cmake -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Release -DTILE_BUILD_TESTS=ON \
	  -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python

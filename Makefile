# Each target first installs and builds whatever it needs. ARGS goes to the program that it runs.
BIN := .venv/bin
BUILD ?= build/release
JOBS ?= $(shell nproc)

CPP_FILES = $(shell find codegen csrc examples tests -name '*.cpp' -o -name '*.h')
TIDY_FILES ?= $(filter-out examples/%,$(filter %.cpp,$(CPP_FILES)))

export PYTHONPATH := $(CURDIR)/python

.PHONY: build demo bench tune test test-full lint format wheel clean setup toolchains configure

build: configure
	cmake --build $(BUILD) -j $(JOBS) --target _C

demo: build
	$(BIN)/python examples/decoder_layer.py $(ARGS)

bench: build
	$(BIN)/python -m benchmarks $(ARGS)

tune: build
	$(BIN)/python -m benchmarks.tune $(ARGS)

test-full: override ARGS += --full
test test-full: export TILE_FALLBACK := error
test test-full: export TILE_CACHE_DIR := $(CURDIR)/build/cache
test test-full: configure toolchains
	cmake --build $(BUILD) -j $(JOBS)
	GTEST_BRIEF=1 ctest --test-dir $(BUILD) --verbose --no-tests=error
	$(BIN)/python -m pytest -q -n $(JOBS) --maxprocesses 8 $(ARGS)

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

# setuptools would pack files that an earlier build left in its folders.
wheel: setup
	rm -rf build/setuptools python/*.egg-info
	$(BIN)/python -m build --no-isolation --skip-dependency-check --sdist --wheel

clean:
	rm -rf build dist python/*.egg-info python/torch_tile/_C.*.so python/torch_tile/lib python/torch_tile/include

setup:
	@scripts/setup.sh

toolchains: setup
	@scripts/setup.sh --toolchains

# Ninja brings its own file up to date, which finds new sources.
configure: $(BUILD)/build.ninja
	@cmake --build $(BUILD) --target build.ninja >/dev/null

$(BUILD)/build.ninja: | setup
	cmake -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Release -DTILE_BUILD_TESTS=ON \
	  -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python

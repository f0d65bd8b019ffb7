# Every target does its own set-up, in .venv.
#
#   make run      describe this machine, generate, embed, search and cluster, and time two jobs
#   make test     this CPU's native tests and the Python tests, or the lanes of .ci/lanes in LANES
#   make onednn   build with the oneDNN back ends, and oneDNN itself if need be
#   make stubs    generate src/halftile/_core.pyi from the bindings
#   make lint     check style and types, and that the stubs are current
#   make format   fix what can be fixed of the style
#   make clean    remove .venv and build

PYTHON ?= python3
LANES ?=

BIN := .venv/bin
DONE := .venv/done
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
INSTALL := $(PIP) --no-build-isolation --no-deps --editable . --config-settings=build-dir=build/host
export PATH := $(CURDIR)/$(BIN):$(PATH)

STUBS := src/halftile/_core.pyi
CXX_FILES = $(shell find csrc tests -name '*.cpp' -o -name '*.h')
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(shell find csrc -type f)

# An editable install records where each module is, so a change in the set of files outdates it too.
FILE_SET := $(firstword $(shell find benchmarks csrc src -type f ! -name '*.pyc' ! -name '.*' | sort | cksum))

# Warnings fail CI, but should not stop a user whose compiler has new ones. CMake remembers the
# option, so nothing is compiled again when a run of CI is followed by another target.
WERROR := $(if $(filter true,$(CI)),--config-settings=cmake.define.HALFTILE_WERROR=ON)
BUILT := $(DONE)/built-$(FILE_SET)$(if $(WERROR),-werror)

.PHONY: run onednn test stubs lint format clean
.NOTPARALLEL:

run: $(DONE)/extra-models $(DONE)/extra-sklearn $(BUILT)
	$(BIN)/halftile info
	$(BIN)/python examples/tour.py
	$(BIN)/halftile bench matmul --quick
	$(BIN)/halftile bench knn --quick

# CMake remembers the option, so later builds keep the back ends until `make clean`.
ONEDNN_TOOLS := dpkg-dev libspdlog-dev debian-archive-keyring
onednn: $(DONE)/base
	if [ $$(id -u) = 0 ] && command -v apt-get && ! dpkg-query --status $(ONEDNN_TOOLS) >/dev/null; \
	  then apt-get update -qq && apt-get install -qq $(ONEDNN_TOOLS); fi
	$(filter-out --quiet,$(INSTALL)) --verbose --config-settings=cmake.define.HALFTILE_ONEDNN=ON
	$(BIN)/halftile info

test: $(DONE)/extra-test $(BUILT)
	bash .ci/lanes $(LANES)

stubs: $(BUILT)
	.ci/stubs build/host > build/_core.pyi
	cp build/_core.pyi $(STUBS)

# mypy reads the types of the optional packages, which the test extra has.
lint: $(DONE)/extra-lint $(DONE)/extra-test $(BUILT)
	.ci/stubs build/host | diff $(STUBS) - || { echo "The stubs are out of date: make stubs"; exit 1; }
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@echo "clang-format --dry-run -Werror"
	@$(BIN)/clang-format --dry-run -Werror $(CXX_FILES)

format: $(DONE)/extra-lint
	$(BIN)/ruff check --fix --exit-zero .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CXX_FILES)

clean:
	rm -rf .venv build

$(DONE)/venv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo "halftile needs Python 3.11 or later: make PYTHON=python3.11 ..."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@mkdir -p $(DONE) && touch $@

# The build tools live in .venv as well. In a fresh, isolated environment their headers would move
# each time, and everything would be compiled again.
$(DONE)/base: pyproject.toml $(DONE)/venv
	$(BIN)/python .ci/requirements.py > $@.txt
	$(PIP) -r $@.txt 'cmake>=3.26' ninja
	@touch $@

$(DONE)/extra-%: $(DONE)/base
	$(BIN)/python .ci/requirements.py $* > $@.txt
	$(PIP) -r $@.txt
	@touch $@

$(BUILT): $(BUILD_INPUTS) $(DONE)/base
	@rm -f $(DONE)/built-*
	$(INSTALL) $(WERROR)
	@touch $@

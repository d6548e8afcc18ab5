PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest -q -n auto --dist worksteal

# The two ends of what we support. micromamba fetches an interpreter unless you name one.
ENVS ?= .envs
OLDEST_PYTHON ?= $(ENVS)/python-3.11/bin/python
NEWEST_PYTHON ?= $(ENVS)/python-3.15/bin/python

# What reads frames, bytecode, reference counts or object layouts, or uses threads or pickles.
INTERPRETER_TESTS := tests/adoption tests/autodiff tests/backends/test_native.py tests/core \
	tests/loops/test_semantics.py tests/runtime tests/scipy/test_extensions.py $(wildcard tests/test_*.py)

# Installing leaves the core as Python, and one rule compiles it in place whenever it has changed.
INSTALL := -m pip install --quiet --editable
PURE := AUTOTAPE_COMPILE=0
COMPILE := setup.py --quiet build_ext --inplace

.PHONY: core demo test test-pure test-slow test-libraries deep faults test-versions test-oldest test-newest test-interpreter lint notebooks wheel bench

demo: .venv/native.installed
	$(BIN)/python -m autotape demo

core: .venv/dev.installed
	$(BIN)/python $(COMPILE)

test: core
	$(BIN)/python $(PYTEST) -m "not slow"

test-slow: core
	$(BIN)/python $(PYTEST) -m slow

test-pure: .venv/dev.installed
	find autotape -name "*.so" -delete
	$(BIN)/python $(PYTEST) -m "not slow" $(TESTS)

test-libraries: core .venv/libraries.installed
	$(BIN)/python $(PYTEST) tests/libraries

deep: core
	AUTOTAPE_TEST_DEPTH=100 $(BIN)/python $(PYTEST) tests/ops/test_samples.py tests/graph/test_random_programs.py

faults: core
	$(BIN)/python scripts/break_rules.py

test-versions: test-oldest test-newest

test-oldest test-newest: test-%: $(ENVS)/%/installed
	$(ENVS)/$*/bin/python $(COMPILE)
	$(ENVS)/$*/bin/python $(PYTEST)

test-interpreter: $(ENVS)/newest/installed
	$(ENVS)/newest/bin/python $(COMPILE)
	$(ENVS)/newest/bin/python $(PYTEST) $(INTERPRETER_TESTS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: .venv/notebooks.installed
	$(BIN)/python scripts/run_notebooks.py

wheel: .venv/dev.installed
	$(BIN)/python scripts/check_wheel.py

bench: core .venv/bench.installed
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(PURE) $(BIN)/python $(INSTALL) ".[$*]"
	touch $@

$(ENVS)/python-%/bin/python:
	micromamba create --quiet --yes --prefix $(abspath $(ENVS))/python-$* \
		--channel conda-forge python=$*

$(ENVS)/oldest/installed: pyproject.toml | $(OLDEST_PYTHON)
	$(OLDEST_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python scripts/list_floors.py > $(@D)/floors.txt
	$(PURE) $(@D)/bin/python $(INSTALL) ".[dev]" --constraint $(@D)/floors.txt
	touch $@

$(ENVS)/newest/installed: pyproject.toml | $(NEWEST_PYTHON)
	$(NEWEST_PYTHON) -m venv --clear $(@D)
	$(PURE) $(@D)/bin/python $(INSTALL) ".[dev]"
	touch $@

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock --editable
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# A bare GPU machine has no .venv, and needs only NumPy, numba, numba-cuda and pytest.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))

.PHONY: install install-dev demo serve test test-external test-gpu lint bench bench-gpu lock

install: .venv/service.stamp
install-dev: .venv/dev.stamp

demo: install
	$(BIN)/scanside demo

serve: install
	$(BIN)/scanside serve

test: install-dev
	$(PYTEST)

# Needs the programs that .ci/run installs.
test-external: install-dev
	$(PYTEST) -m external

test-gpu:
	PYTHONPATH=service $(GPU_PYTHON) -m pytest -m gpu tests/gpu/test_hardware.py

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ONLY="shim cli"` runs some areas, and `ONLY="size=slice case=biexp"` part of the matrix.
bench: install-dev
	$(INSTALL) ".[bench]"
	$(BIN)/python -m benchmarks $(ONLY)

bench-gpu:
	PYTHONPATH=service $(GPU_PYTHON) -m benchmarks.gpu

lock: install-dev
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/service.stamp: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/dev.stamp: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) ".[train,dev]"
	touch $@ .venv/service.stamp

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
NEEDS := pyproject.toml constraints.txt $(wildcard requirements/*.txt)

.PHONY: demo install test lint test-docker chaos bench

demo: .venv/.installed
	$(BIN)/pocl run examples/digits.yaml

install: .venv/.installed

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-docker: .venv/.developing
	$(BIN)/pytest -m docker

chaos: .venv/.developing
	$(BIN)/pytest -m chaos -s

bench: .venv/.installed .venv-flower/.installed
	$(BIN)/python benchmarks/peers.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: $(NEEDS) | $(BIN)/python
	$(PIP) -e .
	touch $@

.venv/.developing: $(NEEDS) | $(BIN)/python
	$(PIP) -e ".[dev]"
	touch $@ .venv/.installed

# Flower needs other versions of protobuf and TensorFlow than Fabric's protos allow.
.venv-flower/.installed: benchmarks/flower.txt
	$(PYTHON) -m venv .venv-flower
	.venv-flower/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

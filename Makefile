# Every target does its own set-up. PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
# Not `?=`: to a shell, the variable ENV names a start-up file.
ENV := Track
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet
CPU_TORCH := $(shell grep '^torch==' constraints.txt)+cpu
INSTALLED := $(VENV)/.installed
CAN_RENDER := from rl_repr.envs.rendering import load_suite; exit(bool(load_suite()[1]))

.PHONY: run test test-slow test-cluster lint install

run: $(INSTALLED)
	$(BIN)/python examples/first_run.py '$(ENV)'

test: $(INSTALLED)
	scripts/install-test-programs ip prometheus redis-server
	scripts/loopback-only $(BIN)/pytest -m "not slow and not cluster" --numprocesses 2 --dist loadfile

test-slow: $(INSTALLED)
	scripts/loopback-only $(BIN)/pytest -m "slow and not every_core" --numprocesses 2 --dist worksteal
	scripts/loopback-only $(BIN)/pytest -m every_core

# Needs root, to make its machines.
test-cluster: $(INSTALLED)
	scripts/install-test-programs ip rsync sshd uptime
	scripts/loopback-only $(BIN)/pytest -m cluster

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
ifeq ($(shell uname -s)$(shell nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU'),Linux0)
	@# PyPI's torch for Linux brings gigabytes of CUDA. Try pip's own sources first, for mirrors.
	$(PIP) --no-deps $(CPU_TORCH) 2>/dev/null || \
		$(PIP) --no-deps $(CPU_TORCH) --index-url https://download.pytorch.org/whl/cpu
endif
	$(PIP) --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -c '$(CAN_RENDER)' || scripts/install-renderers
	touch $@

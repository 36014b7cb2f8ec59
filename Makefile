# Every target does its own set-up. It finds a suitable Python, unless PYTHON names one.
VENV ?= .venv
# Not `?=`: to a shell, the variable ENV names a start-up file.
ENV := Track
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
INSTALLED := $(VENV)/.installed
CAN_RENDER := from rl_repr import envs; envs.inspect_env(envs.EnvConfig(id="cartpole-swingup"))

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
	scripts/install-python $(VENV)
	scripts/install-torch $(BIN)/pip
	$(PIP) --editable '.[dev]'
	@# From Python 3.13 on, the line above leaves it out. See pyproject.toml.
	$(PIP) --no-deps dm-control
	$(BIN)/python -c '$(CAN_RENDER)' 2>/dev/null || scripts/install-renderers
	touch $@

# Every target does its own set-up. It finds a suitable Python, unless PYTHON names one.
VENV ?= .venv
# Not `?=`: to a shell, the variable ENV names a start-up file.
ENV := Track
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
INSTALLED := $(VENV)/.installed
INTEGRATED := $(VENV)/.integrated
CAN_RENDER := from rl_repr import envs; envs.inspect_env(envs.EnvConfig(id="cartpole-swingup"))
# Threads that spin while they wait would starve the other test process.
PYTEST := OMP_WAIT_POLICY=PASSIVE scripts/loopback-only $(BIN)/pytest
# A file's tests share their runs and their Ray, so they stay together, in conftest.py's order.
ON_TWO_CORES := --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: run test test-slow test-long test-cluster test-all lint docs install

run: $(INSTALLED)
	$(BIN)/python examples/first_run.py '$(ENV)'

test: $(INTEGRATED)
	scripts/install-test-programs ip
	$(PYTEST) -m "not slow and not cluster" $(ON_TWO_CORES)

test-slow: $(INTEGRATED)
	VENV=$(VENV) scripts/install-test-programs ip minio pdflatex prometheus redis-server
	$(PYTEST) -m "slow and not long and not cluster" $(ON_TWO_CORES)

test-long: $(INTEGRATED)
	VENV=$(VENV) scripts/install-test-programs ip minio sbatch sshd
	$(PYTEST) -m long --numprocesses 2

# Needs root, to make its machines.
test-cluster: $(INSTALLED)
	scripts/install-test-programs ip rsync sshd uptime
	$(PYTEST) -m cluster

# The few fast tests that need a server are skipped without it, so the servers come first.
test-all:
	scripts/install-test-programs prometheus redis-server
	$(MAKE) test
	$(MAKE) test-slow
ifeq ($(shell id -u),0)
	$(MAKE) test-cluster
else
	@echo "The cluster tests were skipped, because they need root."
endif

lint: $(INTEGRATED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

install: $(INSTALLED)

$(INTEGRATED): $(INSTALLED)
	$(PIP) --editable '.[integrations]'
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	scripts/install-python $(VENV)
	scripts/install-torch $(BIN)/pip
	$(PIP) --editable '.[dev]'
	@# From Python 3.13 on, the line above leaves it out. See pyproject.toml.
	$(PIP) --no-deps dm-control
	$(BIN)/python -c '$(CAN_RENDER)' 2>/dev/null || scripts/install-renderers
	touch $@

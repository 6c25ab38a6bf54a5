PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --constraint constraints.txt
PROTOS := $(wildcard protos/coinfer/v1/*.proto)
STUBS ?= .
# Flags for the command that a target runs, as in: make demo ARGS="--port 9000"
ARGS ?=

.PHONY: help install install-group demo test test-slow test-compose chaos lint format proto check-proto pin bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# The pinned packages have wheels for Python 3.11 to 3.14, on Linux and on macOS 14 or newer with
# Apple silicon.
$(VENV)/.made:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14) and "coinfer needs Python 3.11 to 3.14; run make with PYTHON=python3.11")'
	@$(PYTHON) -c 'import platform, sys; release, _, cpu = platform.mac_ver(); sys.exit(bool(release) and (cpu != "arm64" or int(release.split(".")[0]) < 14) and "on a Mac, coinfer needs Apple silicon and macOS 14 or newer; here, use: docker compose up")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	touch $@

# Compiling every module would nearly double the time, and few of them are ever imported.
$(VENV)/.runnable: pyproject.toml constraints.txt | $(VENV)/.made
	$(PIP) --no-compile --editable .
	touch $@

$(VENV)/.installed: pyproject.toml lab/pyproject.toml constraints.txt | $(VENV)/.made
	$(PIP) --editable '.[dev]' --editable ./lab
	touch $(VENV)/.runnable $@

install: $(VENV)/.installed ## Make .venv with the project, the lab and the test tools, at the tested versions

install-group: | $(VENV)/.made ## Install one role alone: GROUP=sdk, aggregator, gateway, auditor, site or training
	@test -n "$(GROUP)" || { echo 'name a role, as in: make install-group GROUP=site' >&2; exit 2; }
	$(PIP) --quiet 'pip>=25.1'
	$(PIP) --group $(GROUP)
	$(PIP) --no-deps .

demo: $(VENV)/.runnable ## Run 12 clients on the embedded digits
	exec $(BIN)/coinfer up $(ARGS)

test: install ## Run the tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
		-m 'not slow' $(ARGS)

test-slow: install ## Run the long tests: namespaces, proxies, real models, the docs' commands
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
		-m slow $(ARGS)

test-compose: install ## Run the network in Docker Compose, scale it and kill parts of it
	$(BIN)/pytest --exitfirst deploy/checks/test_compose.py $(ARGS)

chaos: install ## Kill, freeze and cut off services under load (Linux, iproute2)
	$(BIN)/coinfer experiment chaos $(ARGS)

# Ray listens on every interface, so the benchmark gets a network namespace that has only loopback.
# The short run before it fetches the data and trains the models, while there is a network.
bench: install ## Compare serving with Ray Serve, the obvious build and the limit (Linux, wrk)
	$(PIP) --quiet --editable './lab[bench]'
	$(BIN)/coinfer bench serving --peers none --runs 1 --seconds 1 $(ARGS) >/dev/null
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/coinfer bench serving $(ARGS)'

lint: install ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Format the code
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

proto: install ## Regenerate the gRPC stubs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iprotos $(PROTOS) \
		--python_out=$(STUBS) --grpc_python_out=$(STUBS) \
		--mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet:$(STUBS)

check-proto: install ## Fail if the committed stubs are not current
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(MAKE) -s proto STUBS="$$fresh" && \
		diff -r -x __init__.py -x __pycache__ "$$fresh/coinfer/v1" coinfer/v1

pin: ## Write the versions in .venv to constraints.txt
	{ echo '# The tested versions, for `make install` and the images. `make pin` writes this file.'; \
		$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia-|cuda-|triton=|uv=)'; } > constraints.txt

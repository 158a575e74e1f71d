PYTHON ?= python3
BIN := .venv/bin
# Or every process of the tests compiles the source anew.
unexport PYTHONDONTWRITEBYTECODE

IMAGE ?= fleetqueue:dev
BUILD ?= docker build
ROUNDS ?= 3
ONLY_E2E_REAL := e2e/real/test_disruptions.py e2e/real/test_rollout.py e2e/real/test_storage.py
# Each has one sandbox at a time. The longest come first.
E2E_SUITES := e2e-fleet e2e-image e2e-chart e2e-walkthroughs e2e-rest

.PHONY: help demo test checks lint fmt unit browser e2e $(E2E_SUITES) e2e-real e2e-kind bench bench-scale soak soak-nodes restore image generate lock clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: .venv/installed ## Run jobs on a local fleet, and cut a worker off
	@$(BIN)/fleetqueue demo

test: .venv/installed ## Run the checks and tests that CI runs
	$(MAKE) --jobs=2 --no-print-directory e2e checks

# The tests on clusters often wait, so these run beside them, with the CPU that they leave.
# A browser that got only that could time out.
checks:
	@$(MAKE) --no-print-directory browser
	@nice -n 10 $(MAKE) --jobs=1 --no-print-directory lint unit

lint: .venv/installed ## Check style, types, imports and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/generate.py --check

unit: .venv/installed ## Run the tests that need no cluster
	$(BIN)/pytest --numprocesses=2 tests

browser: .venv/installed ## Run the dashboard's tests that need no cluster
	$(BIN)/pytest e2e/test_dashboard.py

e2e: .venv/installed ## Run the tests on real API servers
	$(MAKE) --jobs=2 --no-print-directory $(E2E_SUITES)

e2e-fleet:
	$(BIN)/pytest --numprocesses=5 e2e/fleet

e2e-image:
	$(BIN)/pytest e2e/real $(addprefix --ignore=,$(ONLY_E2E_REAL))

e2e-chart:
	$(BIN)/pytest e2e/chart

e2e-walkthroughs:
	$(BIN)/pytest e2e/test_walkthroughs.py

e2e-rest:
	$(BIN)/pytest e2e $(addprefix --ignore=e2e/,fleet real chart test_dashboard.py test_walkthroughs.py)

e2e-real: .venv/installed ## Run the fleet's tests on the image and the chart, with real kubelets
	E2E_REQUIRE_REAL_NODES=1 E2E_DEPLOYED=1 $(BIN)/pytest e2e/real e2e/fleet

e2e-kind: .venv/installed image ## Run the fleet's tests on three kind clusters; needs Docker
	E2E_KIND_IMAGE=$(IMAGE) $(BIN)/pytest e2e/fleet

bench: .venv/installed ## Measure speed and cost; beside Kueue with KUEUE_BINARY, KUEUE_MANIFESTS
	$(BIN)/python -m bench compare --rounds $(ROUNDS)
	$(BIN)/python -m bench racks --rounds $(ROUNDS)

bench-scale: .venv/installed ## Measure with 50,000 waiting jobs, 1,000 workers and 1,000 queues
	$(BIN)/python -m bench.scheduler
	$(BIN)/python -m bench.finish
	$(BIN)/python -m bench.placement
	$(BIN)/python -m bench.nodes
	$(BIN)/python -m bench.topology
	$(BIN)/python -m bench.traces
	$(BIN)/python -m bench.history
	$(BIN)/python -m bench history --rounds $(ROUNDS)
	$(BIN)/python -m bench nodes --rounds $(ROUNDS)
	$(BIN)/python -m bench workers --rounds $(ROUNDS)
	$(BIN)/python -m bench backlog --rounds $(ROUNDS)

soak: .venv/installed ## Run JOBS jobs through faults drawn from SEED, and audit each
	$(BIN)/python -m e2e.soak $(if $(JOBS),--jobs $(JOBS)) $(if $(SEED),--seed $(SEED))

soak-nodes: .venv/installed ## Run JOBS mixed jobs on full nodes, and time each pod's wait
	$(BIN)/python -m e2e.soak.crowd $(if $(JOBS),--jobs $(JOBS)) $(if $(SEED),--seed $(SEED))

restore: .venv/installed ## Restore a manager from an etcd snapshot, and audit its jobs
	$(BIN)/python -m e2e.soak.restore

image: ## Build the image IMAGE, with BUILD (default: docker build)
	$(BUILD) --tag $(IMAGE) .

fmt: .venv/installed ## Format the code
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

generate: .venv/installed ## Write the generated files
	$(BIN)/python tools/generate.py

lock: ## Pin the newest allowed versions in constraints.txt
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean: ## Remove the environment and the caches
	rm -rf .venv .*_cache .hypothesis dist

# uv is much faster than pip, but does not read which index pip is told to use.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "fleetqueue needs Python 3.11 or later; try make PYTHON=python3.11")'
	@echo "Installing into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt uv
	@UV_DEFAULT_INDEX="$${UV_DEFAULT_INDEX:-$${PIP_INDEX_URL:-$$($(BIN)/pip config get global.index-url 2>/dev/null)}}" \
	  $(BIN)/uv pip install --quiet --python .venv --system-certs --constraint constraints.txt --editable '.[dev]'
	@touch $@

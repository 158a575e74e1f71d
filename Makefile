PYTHON ?= python3
BIN := .venv/bin

.PHONY: help demo test lint fmt unit e2e generate lock clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: .venv/installed ## Run jobs on a local fleet, and cut a worker off
	@$(BIN)/fleetqueue demo

test: lint ## Run every check and every test
	$(BIN)/pytest tests e2e

lint: .venv/installed ## Check style, types, imports and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/generate.py --check

unit: .venv/installed ## Run the tests that need no cluster
	$(BIN)/pytest tests

e2e: .venv/installed ## Run the tests on real API servers
	$(BIN)/pytest e2e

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

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "fleetqueue needs Python 3.11 or later; try make PYTHON=python3.11")'
	@echo "Installing into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

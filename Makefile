PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo quick test lint reference bench

install: .venv/installed

# The demo needs only the package, so it doesn't wait for the test tools.
demo: .venv/package
	@$(BIN)/stream-bayes demo

quick: .venv/tools
	$(BIN)/pytest -n 2 --dist worksteal -q -m 'not slow'

test: lint
	$(BIN)/python -m tests.services.install
	$(BIN)/pytest -n 2 --dist worksteal -q

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/tools
	$(BIN)/python -m docs.reference

bench: .venv/tools
	$(BIN)/python -m tests.services.install
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/package: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt -e .
	@touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt -e '.[postgres]'
	@touch $@ .venv/package

.venv/tools: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt -e '.[postgres,test]'
	@touch $@ .venv/installed .venv/package

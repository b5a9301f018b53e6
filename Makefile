PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint benchmarks

demo: .venv/.run
	$(BIN)/studyrunner run quickstart --db demo.db

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist worksteal

quick: .venv/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.benchmarks
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.benchmarks: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

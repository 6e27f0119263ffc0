PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint dist

demo: .venv/installed
	$(BIN)/intone demo

# Workers that start at different ends seldom make the same fixture or compile the same model.
test: .venv/installed-dev
	$(BIN)/pytest -q -rs -n auto --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	for system in win32 darwin; do $(BIN)/mypy --platform $$system --cache-dir .mypy_cache/$$system \
		src/intone/core/system.py || exit; done
	$(BIN)/lint-imports

# The wheel is built from the sdist. The runtime's sources are in that sdist too, so it has only a wheel.
dist: .venv/installed-dev
	rm -rf dist
	$(BIN)/python -m build
	$(BIN)/python -m build --wheel --outdir dist intone-runtime
	$(BIN)/twine check --strict dist/*

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed

# Each target installs what it needs into .venv, and so needs only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow reference lint notebooks figures bench api

run: .venv/with-core
	$(BIN)/fcgp-sym derive linear-cnn
	$(BIN)/python derivations/linear_cnn_predictions.py
	$(BIN)/python derivations/linear_cnn_default.py

test: .venv/with-test
	$(BIN)/pytest -q -n 2 -rs

test-slow: .venv/with-test
	$(BIN)/pytest -q -n 2 -m slow

reference: .venv/with-test
	$(BIN)/pytest -q -n 2 -m stored --remake
	$(BIN)/python benchmarks/widths.py --remake

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: .venv/with-notebooks
	TQDM_DISABLE=1 $(BIN)/jupyter-execute $(NOTEBOOK_FLAGS) notebooks/*.ipynb

figures: .venv/with-plot
	$(BIN)/fcgp-sym figures docs/img

bench: .venv/with-data
	for name in cumulants solve activations kernels large_data sampling audit pencils free weingarten ntk spectra training dynamics replica; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done

api: .venv/with-estimators
	$(BIN)/python docs/make_api.py > docs/api.md

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/with-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

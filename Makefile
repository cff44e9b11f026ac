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

bench: .venv/with-test
	for name in sampling_cost sampling solve activations large_data replica spectra training dynamics \
			cumulants audit kernels pencils ntk weingarten torch_import; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done
	$(BIN)/python benchmarks/cavity_method.py cost
	$(BIN)/python benchmarks/small_problems.py --seed 2026 --count 51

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

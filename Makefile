PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-long gpu lint docs

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev,datasets,ray,xgboost]"
	touch $@

demo: install
	$(BIN)/fedsharc simulate

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --durations 10

test-long: install
	$(BIN)/pytest -m long

gpu: install
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no CUDA device.")'
	$(BIN)/pytest -m cuda
	$(BIN)/python -m benchmarks speed --row gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build

docs: install
	$(BIN)/python docs/generate.py
	$(BIN)/mkdocs build

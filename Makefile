PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install test test-slow gpu-check lint demo

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: install
	REJOINDER_REAL_HUB=1 $(BIN)/pytest -m slow

# For an environment of your own, with a CUDA build of torch and ".[test,benchmarks]".
CHATS ?= rejoinder/data/support_sample.jsonl
gpu-check:
	$(PYTHON) -c "import torch; assert torch.accelerator.is_available(), 'torch finds no GPU'"
	$(PYTHON) -m pytest tests/test_gpu.py
	$(PYTHON) benchmarks/speed.py training $(CHATS)
	$(PYTHON) benchmarks/speed.py bulk sentence-transformers/all-MiniLM-L6-v2 $(CHATS) --call-size 64

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy rejoinder
	$(BIN)/lint-imports --no-cache

demo: install
	$(BIN)/python examples/demo.py

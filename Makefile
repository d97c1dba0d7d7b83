# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# A machine with no C compiler gets the one in the ziglang wheel.
COMPILER := $(if $(shell command -v cc || command -v gcc || command -v clang),,[ziglang])

.PHONY: demo test conformance gpu clients decoders lint format clean

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

# Each line fails on a wrong answer, on a crash, or if a smaller share passes than docs/onnxruntime.md says.
conformance: $(VENV)/.installed-test
	$(BIN)/python conformance/node_tests.py --min-share 0.977
	$(BIN)/python conformance/node_tests.py --symbolic --min-share 0.9558
	$(BIN)/python conformance/node_tests.py conformance/cases
	TRITON_INTERPRET=1 $(BIN)/python conformance/node_tests.py --target cuda:sm_90 --min-share 0.978
	$(BIN)/python conformance/stress.py
	$(BIN)/python -m pytest -n auto tests/targets/gpu/sweep_gpu.py

# It downloads nothing: $(PYTHON) needs our dependencies, the gpu extra, transformers, pytest-xdist, hypothesis and onnxruntime.
gpu:
	PYTHONPATH=src $(PYTHON) -m pytest -n 4 tests/targets/gpu -k "not random_graph and not compiles and not stand_in" $(ARGS); tested=$$?; \
	PYTHONPATH=src $(PYTHON) benchmarks/gpu.py && exit $$tested

clients: $(VENV)/.installed-clients
	$(BIN)/python benchmarks/clients.py $(ARGS)

decoders: $(VENV)/.installed-test
	TILEWELD_EVERY_DECODER=1 $(BIN)/python -m pytest -n auto tests/generation/test_exports.py $(ARGS)

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.installed-test
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

clean:
	rm -rf .venv dist .hypothesis .mypy_cache .pytest_cache .ruff_cache conformance/.cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.$(COMPILER)'
	touch $@

$(VENV)/.installed-test: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[test]'
	touch $@ $(VENV)/.installed

# rapidocr-onnxruntime asks for the OpenCV that needs a desktop's libraries. The headless one is there, and serves.
$(VENV)/.installed-clients: benchmarks/clients.txt $(VENV)/.installed-test
	$(PIP) --requirement benchmarks/clients.txt
	$(PIP) --no-deps rapidocr-onnxruntime==1.4.4
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RAY := $(VENV)/ray
TORCH := $(VENV)/torch
WORKERS ?= 3

.PHONY: demo test test-lengthy simulate fuzz e2e lint format bench chaos constraints clean

demo: $(VENV)/.ready
	$(BIN)/moorage demo

# Most tests wait on other processes, so even two cores gain from three workers.
test: lint
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder -m "not lengthy"

test-lengthy: $(VENV)/.ready
	$(BIN)/pytest --numprocesses 2 -m lengthy

simulate: $(VENV)/.ready
	$(BIN)/python -m tests.simulation $(ARGS)

fuzz: $(VENV)/.ready
	$(BIN)/python -m tests.fuzz $(ARGS)

e2e: $(VENV)/.ready $(TORCH)/.model
	$(BIN)/python -m e2e $(ARGS)

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.ready
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(RAY)/.ready
	$(BIN)/python -m bench --ray-python $(RAY)/bin/python $(ARGS)

chaos: $(VENV)/.ready
	$(BIN)/python -m chaos $(ARGS)

constraints: $(VENV)/.ready
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

clean:
	rm -rf $(VENV) .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Moorage needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

# Ray is only the benchmark's rival, so it has an environment of its own. Without it, all else is still measured.
$(RAY)/.ready: bench/ray-requirements.txt | $(VENV)/.ready
	$(BIN)/python -m venv $(RAY)
	-$(RAY)/bin/pip install --quiet --requirement $< && touch $@

# What the pods of `make e2e` run. Like a user's image, it has no Moorage in it.
$(TORCH)/.ready: e2e/torch-requirements.txt | $(VENV)/.ready
	$(BIN)/python -m venv $(TORCH)
	$(TORCH)/bin/pip install --quiet --requirement $<
	touch $@

# Fetched now, since the run has no network.
$(TORCH)/.model: | $(TORCH)/.ready
	$(TORCH)/bin/hf download --quiet --local-dir $(TORCH)/model distilbert/distilgpt2 \
		config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json
	touch $@

# Needs only Python 3.11+, pip, git, make and a C and C++ compiler. Everything goes into .venv.
# On Windows, run it from Git Bash.
VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := $(abspath $(VENV))/Scripts
else
PYTHON ?= python3
BIN := $(abspath $(VENV))/bin
endif

.PHONY: demo test quick lint docs image-test slicer-test slurm-test install lock schema

demo: install
	$(BIN)/lesionwise demo

# In name order the slow files start early, so both cores stay busy to the end.
test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# Leaves out every test that starts a server, a cluster or a browser, or takes over a few seconds.
quick: install
	$(BIN)/pytest -n 2 -m "not slow" $(ARGS)

# mypy and import-linter do not follow the package-dir mapping, so they read the unpacked wheel.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/python -m build --wheel --no-isolation --outdir build/wheel . > /dev/null
	$(BIN)/python -m zipfile -e build/wheel/*.whl build/unpacked
	cd build/unpacked && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p lesionwise
	cd build/unpacked && $(BIN)/lint-imports --config ../../pyproject.toml --no-cache
	rm -rf build

# The manual, in site/. A broken link is an error.
docs: install
	$(BIN)/mkdocs build

# With Docker, or with buildah where there is no engine. ENGINE=docker or ENGINE=buildah chooses.
image-test:
	sh docker/test.sh

# 3D Slicer's own reader and writer on a review's files. They take 1 GB, in an environment of their own.
slicer-test: install
	$(BIN)/uv venv --quiet --allow-existing --python $(VENV) $(VENV)/slicer
	$(BIN)/uv pip install --quiet --python $(VENV)/slicer slicer-core
	PATH="$$PATH:$(abspath .tools/bin)" $(BIN)/pytest tests/review/with_slicer.py

# As root, with slurmctld, slurmd and slurm-client installed. They run on a network of their own.
slurm-test: install
	unshare --net $(BIN)/pytest tests/flows/with_slurm.py $(ARGS)

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml requirements.lock
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --constraints requirements.lock --editable '.[dev]'
	touch $@

schema: install
	$(BIN)/python -c 'import json, lesionwise.study as s; print(json.dumps(s.Study.model_json_schema(), indent=1))' > docs/study.schema.json

lock: install
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --extra dev pyproject.toml -o requirements.lock

BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
# Without uv on the PATH, any Python 3 installs a private copy. uv then finds or downloads the project's Python.
UV ?= $(or $(shell command -v uv),.bootstrap/bin/uv)
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.PHONY: demo test lint bench faults constraints dgl-fixture

demo: .venv/.installed
	$(BIN)/claimwatch demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PHEME is the directory or archive of PHEME-9. See docs/performance.md.
bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks.table $(or $(PHEME),../shared/data/pheme9.tar.xz)

faults: .venv/.installed-dev
	FAULTS=100 $(BIN)/pytest -s tests/pipeline/test_faults.py

# Records the outputs of the DGL reference again. uv provides its Python and its environment.
dgl-fixture: .venv/.installed-dev
	$(BIN)/python -m tests.models.nn.dgl_fixture

constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version $(PYTHON_VERSION) --all-extras --no-header \
		--no-annotate pyproject.toml --output-file constraints.txt

.bootstrap/bin/uv:
	python3 -m venv .bootstrap
	.bootstrap/bin/pip install --quiet --disable-pip-version-check uv

# The version is part of the name, so that an environment of another Python is replaced.
.venv/.python-$(PYTHON_VERSION): | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv
	@touch $@

.venv/.installed: pyproject.toml constraints.txt .venv/.python-$(PYTHON_VERSION) | $(UV)
	@echo "Installing into .venv. The first time, PyTorch is a large download."
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt .venv/.python-$(PYTHON_VERSION) | $(UV)
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.installed

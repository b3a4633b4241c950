# Every target sets up .venv first, with the Python version in .python-version.
# To name that interpreter yourself: make demo PYTHON=/path/to/python
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION) python3 python
CHECK_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))'
BIN := .venv/bin
INSTALLED := .venv/.installed

# The matrices are small: one thread each is faster, and leaves the other cores to pytest.
export OMP_NUM_THREADS := 1
export MKL_NUM_THREADS := 1

.PHONY: demo test lint notebooks dist check-dist

demo: $(INSTALLED)
	$(BIN)/python tutorials/demo.py

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(PYTEST_OPTIONS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

notebooks: $(INSTALLED)
	$(BIN)/jupyter-execute --inplace tutorials/*.ipynb

dist: $(INSTALLED)
	$(BIN)/python -m build

check-dist: $(INSTALLED)
	$(BIN)/python .ci/check_dist.py

$(INSTALLED): pyproject.toml constraints.txt .python-version
	@for candidate in $(PYTHON); do \
	    $(BIN)/python $(CHECK_VERSION) 2>/dev/null && test -x $(BIN)/pip && exit 0; \
	    $$candidate $(CHECK_VERSION) 2>/dev/null && exec $$candidate -m venv --clear .venv; \
	done; \
	echo "This needs Python $(PYTHON_VERSION), the latest for which onnxruntime has a build. Tried: $(PYTHON)." >&2; \
	echo "Install it, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; \
	exit 1
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable '.[dev]'
	@# pip would compile on one core. Some packages ship files that do not compile.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib fisher_design integrations || true
	touch $@

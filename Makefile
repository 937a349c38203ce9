PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each worker gets a run of neighbouring tests, so that few fixtures are made twice.
WORKERS := -n 2 --dist worksteal

# Tests that need MNIST or the reference values look here, and are skipped without it.
TFPACBAYES_SHARED ?= $(wildcard ../shared)
export TFPACBAYES_SHARED

.PHONY: run test quick lint install

run: install
	$(BIN)/tfpacbayes run --data=digits --method=all --overwrite --evidence

test: install
	$(BIN)/python -m pytest $(WORKERS) $(PYTEST_ARGS)

quick: install
	$(BIN)/python -m pytest $(WORKERS) -m "not slow" $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

# An interrupted pip can leave half a package that looks installed, so such a set-up starts over.
# The marker stays until the end, in case the clearing is interrupted too.
$(VENV)/.installed: setup.py
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 13))' || \
		{ echo "Python 3.10 to 3.13 is needed. Name one: make PYTHON=python3.12" >&2; exit 1; }
	@if [ -e $(VENV)/.installing ]; then find "$(VENV)" -mindepth 1 ! -name .installing -delete; fi
	@mkdir -p $(VENV) && touch $(VENV)/.installing && rm -f $@
	$(PYTHON) -m venv $(VENV)
	@echo "Installing TensorFlow and the other dependencies. This takes a few minutes, once."
	$(BIN)/python -m pip install --quiet --editable '.[dev,encoders]'
	@mv $(VENV)/.installing $@

BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# `make CONDA= PYTHON=python3.12 demo` uses venv and pip even where there is a conda tool.
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
PYTHON := python3

.PHONY: demo test lint validate bench

demo: .venv/.ready
	mkdir -p build
	$(BIN)/mpiexec -n 3 $(BIN)/covey run jobs/trinity.toml -o build/trinity.h5 --overwrite

test: .venv/.ready
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src

validate: .venv/.ready
	$(BIN)/pytest -n 2 -m validate $(ARGS)

bench: .venv/.ready
	$(BIN)/python -m pip install --quiet -e ".[bench]"
	$(BIN)/python -m benchmarks $(ARGS)

# conda-forge has an MPI-enabled h5py. Without it, pip brings MPICH, and one rank writes the file.
ifeq ($(CONDA),)
CREATE = $(PYTHON) -m venv .venv
else
CREATE = MAMBA_ALWAYS_YES=true CONDA_ALWAYS_YES=true "$(CONDA)" env create --quiet --prefix ./.venv --file environment.yml
endif

# This mark outlives a build that fails or is killed, so the next starts afresh. No other .venv is removed.
UNFINISHED := build/venv-unfinished

.venv/.ready: pyproject.toml
	@if test -e $(UNFINISHED); then rm -rf .venv; fi
	test -x $(BIN)/python || { mkdir -p build && touch $(UNFINISHED) && $(CREATE); }
	$(BIN)/python -m pip install --quiet -e ".[test$$(test -d .venv/conda-meta || echo ,mpich)]"
	$(BIN)/python -m compileall -q src
	@rm -f $(UNFINISHED)
	@touch $@

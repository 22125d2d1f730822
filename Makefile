BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)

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
.venv/bin/python:
ifeq ($(CONDA),)
	python3 -m venv .venv
else ifeq ($(notdir $(CONDA)),micromamba)
	$(CONDA) create --yes --quiet --prefix ./.venv --file environment.yml
else
	MAMBA_ALWAYS_YES=true $(CONDA) env create --quiet --prefix ./.venv --file environment.yml
endif

.venv/.ready: pyproject.toml | .venv/bin/python
	$(BIN)/python -m pip install --quiet -e ".[test$$(test -d .venv/conda-meta || echo ,mpich)]"
	touch $@

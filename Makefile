# Each target sets up its own environment. It needs only Python and a network: see docs/installation.md.
PYTHON ?= python3
UV = .venv-uv/bin/uv

RUN = $(UV) run --locked
RUN_DEV = $(RUN) --extra dev
# Under pyenv, `.python-version` would hide the Python 3.12 that MONAI Label needs.
LABEL_UV = PYENV_VERSION=3.12 $(UV) --project environments/monai-label
# One thread a process, since the test processes and their subprocesses already occupy the cores.
TEST_ENV = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

# uv compiles no bytecode, so it must be cached at first import, or each process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo serve install test test-label test-wheel lint lock

demo: $(UV)
	$(RUN) crfi demo -o demo

serve: $(UV)
	$(LABEL_UV) run --locked crfi serve --studies "$(or $(STUDIES),$(error Usage: make serve STUDIES=DIR_OR_URL))" $(ARGS)

install: $(UV)
	$(UV) sync --locked --extra dev

test: $(UV)
	$(TEST_ENV) $(RUN_DEV) pytest --numprocesses 2 --dist loadfile $(ARGS)

# The server, and the DICOM writers with the older NumPy, pydicom and highdicom of its environment.
test-label: $(UV)
	$(TEST_ENV) CRFI_TEST_MONAI_LABEL=1 $(LABEL_UV) run --locked --group test pytest \
		$(or $(ARGS),tests/annotation tests/io/dicom/test_writers.py)

test-wheel: install
	$(UV) build --quiet --wheel --clear
	.ci/check_install 3.15 "$(CURDIR)"/dist/*.whl

lint: $(UV)
	$(RUN_DEV) ruff check .
	$(RUN_DEV) ruff format --check .
	$(RUN_DEV) lint-imports
	$(RUN_DEV) mypy

lock: $(UV)
	$(UV) lock $(ARGS)
	$(LABEL_UV) lock $(ARGS)

# Outside the checkout, because pyenv's shim fails if the version in `.python-version` is not installed.
$(UV):
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet "uv>=0.14"

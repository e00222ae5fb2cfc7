# `make demo`, `make app` and `make test` each set up all they need in .venv. They need only Python 3.15 or newer.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt --editable
IS_SUPPORTED := -c "import sys; sys.exit(sys.version_info < (3, 15))" 2>/dev/null
# uv installs no bytecode, so without a cache every process would compile pandas and SciPy again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo app test lint pins

demo: .venv/.installed
	$(BIN)/candlecast forecast sample:sp500 --out out

app: .venv/.installed-app
	$(BIN)/candlecast app

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Move constraints.txt to the latest release of every library.
pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --python .venv --upgrade --extra dev --no-annotate --custom-compile-command "make pins" \
		pyproject.toml --output-file constraints.txt

# An environment from an older release has no uv, so it is rebuilt.
$(BIN)/uv:
	@$(PYTHON) $(IS_SUPPORTED) || { echo "candlecast needs Python 3.15 or newer, and '$(PYTHON)' is older or missing." \
		"Install it from https://www.python.org/downloads/, then run: make $(MAKECMDGOALS) PYTHON=python3.15" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/.installed-app: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) ".[app,yahoo,crypto]"
	touch $@ .venv/.installed

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) ".[dev]"
	touch $@ .venv/.installed .venv/.installed-app

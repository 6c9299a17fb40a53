# Every target installs what it needs into .venv. It takes Python 3.10 or later, and Java for Spark.
PYTHON ?= python3
BIN := .venv/bin
# One tested release, in place of whichever is newest. `make demo TORCH=torch` lifts the pin.
TORCH ?= torch==2.13.0

.PHONY: demo test lint bench java

demo: java .venv/.demo-installed
	@$(BIN)/rowcall demo $(ARGS)

test: java .venv/.dev-installed
	$(BIN)/pytest $(ARGS)

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: java .venv/.dev-installed
	$(BIN)/python -m benchmarks.llm $(ARGS)

# Spark looks in JAVA_HOME first. Java is run, not just found, since macOS has a stub of that name.
java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
		echo "Spark needs Java 17 or later. Install it, then put it on PATH or set JAVA_HOME." >&2; \
		exit 1; }

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || { \
		echo "rowcall needs Python 3.10 or later. Name one with PYTHON=/path/to/python." >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv

.venv/.%-installed: pyproject.toml | $(BIN)/pip
	@echo "Installing rowcall[$*] into .venv; the first time takes a few minutes."
	@$(BIN)/pip install "$(TORCH)" --editable ".[$*]" >.venv/install.log 2>&1 || { \
		tail -n 20 .venv/install.log >&2; \
		echo "The install failed; all of its output is in .venv/install.log." >&2; \
		exit 1; }
	@touch $@

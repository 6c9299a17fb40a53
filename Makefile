# Every target installs what it needs into .venv. It takes Python 3.10 or later, and Java for Spark.
PYTHON ?= python3
BIN := .venv/bin
# One tested release, in place of whichever is newest. `make demo TORCH=torch` lifts the pin.
TORCH ?= torch==2.13.0
# MLServer takes Python 3.12 or earlier.
MLSERVER_PYTHON ?= $(shell for python in $(PYTHON) python3.12 python3.11 python3.10; do \
	$$python -c 'import sys; sys.exit(sys.version_info >= (3, 13))' 2>/dev/null \
	&& echo $$python && break; done)

OLD := .venv-spark35
# The tests whose outcome depends on Spark's version, or on how Spark is reached.
SPARK_TESTS := tests/processor/adapters tests/processor/preview/test_picking.py \
	-k "not pandas and not arrow] and not arrow- and not postgres"

.PHONY: demo test test-connect test-spark35 lint bench java postgres mlserver chromium

demo: java .venv/.demo-installed
	@$(BIN)/rowcall demo $(ARGS)

test: java postgres .venv/.dev-installed mlserver chromium
	$(BIN)/pytest $(ARGS)
	$(if $(ARGS),,$(MAKE) test-spark35 test-connect)

test-spark35: java $(OLD)/.installed
	$(OLD)/bin/pytest $(SPARK_TESTS) -W ignore::DeprecationWarning

test-connect: java .venv/.dev-installed
	$(BIN)/pytest $(SPARK_TESTS) --connect

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: java postgres .venv/.dev-installed mlserver chromium
	$(BIN)/python -m benchmarks.llm --chart docs/images/speed.png
	for name in windows ml typed embeddings preview jobs cluster studio soak; do \
		$(BIN)/python -m benchmarks.$$name || exit 1; done

mlserver: | $(BIN)/pip
	@$(BIN)/python -m tests.support.mlserver.environment $(MLSERVER_PYTHON)

# Spark looks in JAVA_HOME first. Java is run, not just found, since macOS has a stub of that name.
java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
		echo "Spark needs Java 17 or later. Install it, then put it on PATH or set JAVA_HOME." >&2; \
		exit 1; }

# The same places as tests/support/stores.py looks in.
postgres: | $(BIN)/pip
	@for initdb in /usr/lib/postgresql/*/bin/initdb initdb .venv/postgres/bin/initdb; do \
		command -v "$$initdb" >/dev/null && exit 0; done; \
	if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qqy postgresql; \
	elif command -v micromamba >/dev/null; then \
		micromamba create -qy -p "$(CURDIR)/.venv/postgres" -c conda-forge postgresql; \
	else \
		echo "The tests need PostgreSQL's server. Install it, and put initdb on PATH." >&2; \
		exit 1; fi

# The same places as tests/support/studio.py looks in.
chromium: .venv/.dev-installed
	@for browser in $$CHROMIUM chromium chromium-browser; do \
		command -v "$$browser" >/dev/null && exit 0; done; \
	if [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qqy chromium; \
	else $(BIN)/playwright install chromium; fi

# The oldest that rowcall supports. Spark 3.5 imports distutils, which setuptools supplies.
$(OLD)/.installed: pyproject.toml
	@echo "Installing Spark 3.5 and pandas 2 into $(OLD)."
	@PYENV_VERSION=3.10 python3.10 -m venv --clear $(OLD) >/dev/null 2>&1 || $(PYTHON) -m venv --clear $(OLD)
	@$(OLD)/bin/pip install --editable ".[postgres]" "pyspark==3.5.*" "pandas==2.*" setuptools \
		aiohttp hypothesis pytest pytest-timeout >$(OLD)/install.log 2>&1 || { \
		tail -n 20 $(OLD)/install.log >&2; exit 1; }
	@touch $@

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

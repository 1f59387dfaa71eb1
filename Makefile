PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
READY := .venv/.ready
LOWEST := .venv-lowest
NEWEST := .venv-newest
# With JOBS=0, the tests run in one process.
JOBS ?= 2
PARALLEL := -n $(JOBS) --dist loadfile --no-loadscope-reorder
COMPILE := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
	pyproject.toml
# The types-only extra is left out: it needs a newer typing-extensions than the rest, and
# requirements.txt already pins it at its lowest version.
LOWEST_EXTRAS := $(addprefix --extra ,alembic cassandra celery http postgres)

.PHONY: help demo generate check accept test test-fast test-lowest test-newest test-cassandra lint \
	corpus chaos bench pin

help:  ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 16

demo: generate  ## Generate, then enqueue and work the examples on SQLite
	$(BIN)/python -m examples.demo

generate: $(READY)  ## Rewrite generated/ from schema/
	$(BIN)/jobshape generate

check: $(READY)  ## Fail if generated/ or a baseline is not what schema/ gives
	$(BIN)/jobshape check

accept: $(READY)  ## Move the baselines and the snapshots to the present schemas; BUMP=1 raises versions
	$(BIN)/jobshape accept --generate $(if $(filter-out 0,$(BUMP)),--bump)
	$(BIN)/python -m jobshape_gen.load.editor_schema
	$(BIN)/pytest -q --snapshot-update tests/test_job_vocabulary.py tests/generator/test_cases.py

test: $(READY)  ## Run all the tests, in JOBS processes
	$(BIN)/pytest $(PARALLEL)

test-fast: $(READY)  ## Run the quick tests, which need no server, browser or compiler
	$(BIN)/pytest $(PARALLEL) --fast

# Old libraries use calls that their newer dependencies have deprecated, so those warnings are ignored.
test-lowest: TESTS ?= --fast
test-lowest: $(LOWEST)/.ready  ## Run the quick tests, or TESTS, on the lowest supported dependencies
	$(LOWEST)/bin/jobshape check
	$(LOWEST)/bin/pytest -W ignore::DeprecationWarning $(PARALLEL) $(TESTS)

# Nothing is pinned here, so a new release of a dependency can make this fail. The types-only extra
# is left out, because it would hold typing-extensions back.
test-newest: TESTS ?= --fast
test-newest:  ## Run the quick tests, or TESTS, on Python 3.14 and the newest dependencies
	test -x $(NEWEST)/bin/python || $(NEWEST_PYTHON) -m venv --clear $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --upgrade --upgrade-strategy eager --group test \
		-e '.[alembic,cassandra,celery,http,postgres]'
	$(NEWEST)/bin/jobshape check
	$(NEWEST)/bin/pytest $(PARALLEL) $(TESTS)

test-cassandra: $(READY)  ## Test the archive on a real Cassandra; needs Java 17 and Maven
	$(BIN)/pytest -o addopts=-ra tests/cassandra

lint: $(READY)  ## Run ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

corpus: $(READY)  ## Check exactness on CORPUS: JSON Lines files, or a JSON Schema Test Suite checkout
	$(BIN)/python tests/corpus.py $(CORPUS)

chaos: TARGETS ?= $(or $(JOBSHAPE_CHAOS_TARGETS),10000)
chaos: $(READY)  ## Kill and stop workers, crash PostgreSQL and flush Redis, under 10,000 or TARGETS targets
	JOBSHAPE_CHAOS_TARGETS=$(TARGETS) $(BIN)/pytest -s tests/runtime/worker/test_chaos.py

bench: $(READY)  ## Measure speed and memory beside the peers; ONLY=queues runs one module
	$(BIN)/pip install --quiet -c requirements.txt -r benchmarks/requirements.txt
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ONLY)

pin:  ## Rewrite requirements.txt and requirements-lowest.txt from pyproject.toml; needs uv
	$(COMPILE) --all-extras --group dev -o requirements.txt
	floors=$$($(COMPILE) $(LOWEST_EXTRAS) --resolution lowest-direct --no-deps) && \
		echo "$$floors" | $(COMPILE) $(LOWEST_EXTRAS) --group lowest -c - -o requirements-lowest.txt

$(READY): requirements.txt pyproject.toml
$(LOWEST)/.ready: requirements-lowest.txt pyproject.toml
$(READY) $(LOWEST)/.ready:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jobshape needs Python 3.11 or newer; run make PYTHON=python3.11")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet -r $(filter %.txt,$^)
	$(@D)/bin/pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

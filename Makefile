PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: help demo generate check accept test test-cassandra lint corpus chaos bench pin

help:  ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 16

demo: generate  ## Generate, then enqueue and work the examples on SQLite
	$(BIN)/python -m examples.demo

generate: $(READY)  ## Rewrite generated/ from schema/
	$(BIN)/jobshape generate

check: $(READY)  ## Fail if generated/ or a baseline is not what schema/ gives
	$(BIN)/jobshape check

accept: $(READY)  ## Move the baselines and the snapshots to the present schemas
	$(BIN)/jobshape accept
	$(BIN)/jobshape generate
	$(BIN)/pytest -q --snapshot-update tests/test_job_vocabulary.py tests/generator/test_cases.py

test: $(READY)  ## Run the tests
	$(BIN)/pytest

test-cassandra: $(READY)  ## Test the archive on a real Cassandra; needs Java 17 and Maven
	$(BIN)/pytest -o addopts=-ra tests/cassandra

lint: $(READY)  ## Run ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

corpus: $(READY)  ## Check exactness on CORPUS: JSON Lines files, or a JSON Schema Test Suite checkout
	$(BIN)/python tests/corpus.py $(CORPUS)

chaos: $(READY)  ## Kill and stop workers, crash PostgreSQL and flush Redis, under 10,000 targets
	JOBSHAPE_CHAOS_TARGETS=10000 $(BIN)/pytest -s tests/runtime/worker/test_chaos.py

bench: $(READY)  ## Measure speed and memory beside the peers; ONLY=queues runs one module
	$(BIN)/pip install --quiet -c requirements.txt -r benchmarks/requirements.txt
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ONLY)

pin:  ## Rewrite requirements.txt from pyproject.toml; needs uv
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements.txt

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jobshape needs Python 3.11 or newer; run make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The heavy suites get an environment of their own, with the ML frameworks in it.
FULL_VENV := .venv-full
FULL := $(FULL_VENV)/bin
# So does each peer of the side-by-side benchmark.
PEER_VENVS := .venv-peers
PEERS := $(basename $(notdir $(wildcard requirements/peers/*.txt)))
WORKERS ?= 3
PYTEST_FLAGS ?=
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/.tools/bin:$(PATH)

HEAVY := frameworks or kubernetes or tools or postgres or chaos
# The suites that say what the stores do, whichever engine is under them.
STORE_TESTS := tests/store tests/api tests/metrics tests/blobs tests/explain tests/access

.PHONY: demo test test-full test-frameworks test-tools test-postgres test-kubernetes \
	test-chaos chaos lint stubs bench bench-peers full-environment constraints clean

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed
	$(BIN)/pytest -n $(WORKERS) $(PYTEST_FLAGS) -m "not ($(HEAVY))"

test-full: lint test test-postgres test-tools test-frameworks test-chaos test-kubernetes

test-frameworks: $(FULL_VENV)/installed
	$(FULL)/pytest -n 2 $(PYTEST_FLAGS) -m "frameworks and not kubernetes"

# Needs grpcurl, Node 22, Go, SeaweedFS and unshare: see .ci/run.
test-tools: $(VENV)/installed clients/node/node_modules tests/compat/google_client/node_modules
	$(BIN)/pytest -n $(WORKERS) $(PYTEST_FLAGS) -m "tools and not (frameworks or kubernetes)"

# Starts its own server, from the initdb on PATH or Debian's.
test-postgres: $(VENV)/installed
	$(BIN)/pytest -n $(WORKERS) $(PYTEST_FLAGS) -m "postgres and not (kubernetes or chaos)"
	$(BIN)/pytest -n $(WORKERS) $(PYTEST_FLAGS) -m "not ($(HEAVY))" --engine postgres $(STORE_TESTS)

# Uses the cluster that KUBECONFIG names, and the images MLRUN_TEST_IMAGE and MLRUN_TEST_HELPER_IMAGE.
test-kubernetes: $(FULL_VENV)/installed
	$(FULL)/pytest -n $(WORKERS) $(PYTEST_FLAGS) -m kubernetes

test-chaos: $(VENV)/installed
	$(BIN)/pytest -n $(WORKERS) $(PYTEST_FLAGS) -m "chaos and not kubernetes"

FAULTS ?= 100
SEED ?= 1
DATABASE ?= sqlite
BACKEND ?= local
chaos: $(VENV)/installed
	$(BIN)/python -m tests.chaos --faults $(FAULTS) --seed $(SEED) --database $(DATABASE) --backend $(BACKEND)

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate_stubs.py --check
	$(BIN)/buf lint
	scripts/check_breaking.sh $(BIN)/buf

stubs: $(VENV)/installed
	$(BIN)/python scripts/generate_stubs.py

bench: $(VENV)/installed
	DATABASE=$(DATABASE) $(BIN)/python -m benchmarks $(ONLY)

# Needs Linux, unshare and ip.
bench-peers: $(VENV)/installed $(PEERS:%=$(PEER_VENVS)/%/installed)
	$(BIN)/python -m benchmarks.peers $(ONLY)

full-environment: $(FULL_VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt requirements/dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -r requirements/dev.txt
	touch $@

$(FULL_VENV)/installed: pyproject.toml constraints.txt requirements/dev.txt requirements/frameworks.txt
	$(PYTHON) -m venv $(FULL_VENV)
	$(FULL)/pip install --quiet -c constraints.txt -r requirements/dev.txt -r requirements/frameworks.txt
	touch $@

$(PEER_VENVS)/%/installed: requirements/peers/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet -r $<
	touch $@

%/node_modules: %/package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund --prefix $*
	touch $@

# Pins whatever the full environment has now.
constraints: $(FULL_VENV)/installed
	$(FULL)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

clean:
	rm -rf $(VENV) $(FULL_VENV) $(PEER_VENVS) .tools build dist

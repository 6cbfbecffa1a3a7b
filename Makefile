# Each target sets up what it needs. PYTHON=python3.12 chooses the interpreter of a new .venv.
PYTHON ?= python3

PIP := .venv/bin/python -m pip --disable-pip-version-check -qq
IN_VENV := PATH="$$PWD/.venv/bin:$$PATH"
# Most end-to-end tests wait on other processes, so more workers than cores still pays.
WORKERS := 3
MARKS := components or thorough
PYTEST := pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder
LIST_DEPENDENCIES := import tomllib; p = tomllib.load(open("pyproject.toml", "rb")); \
	print(*p["project"]["dependencies"], *p["project"]["optional-dependencies"]["all"], \
	*p["build-system"]["requires"], sep="\n")

# Each of pytest's workers would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-all test-components components extras lint docs chaos chaos-mutant fault-seeds bench bench-all bench-scale
.PHONY: policies
.NOTPARALLEL:

help:
	@echo "make demo          run a small sweep on this machine"
	@echo "make test          run the tests that need only Python"
	@echo "make test-all      also install Slurm, Kubernetes, Apptainer, MPI and others, and test against them"
	@echo "make lint          check style, types and imports"
	@echo "make docs          build the manual in build/manual, and check its links"
	@echo "make chaos         run 20,000 tasks through hundreds of faults; SEED=N repeats a schedule"
	@echo "make chaos-mutant  show that make chaos fails on a broker without its grant check"
	@echo "make fault-seeds   run 10,000 seeds of the fault simulation; SEEDS=17 replays one"
	@echo "make policies      simulate placement by lifetimes and by carbon, for the figures of docs/simulate.md"
	@echo "make bench         run the peers beside Towline, and measure matching, workflows, calls and fair share"
	@echo "make bench-all     also measure containers, transfers, DAGs and backups, with 40 GB of free disk"
	@echo "make bench-scale   queue ten million tasks, and keep 5,000 simulated pilots busy; half an hour"

demo: .venv/.installed
	@set -e; export $(IN_VENV); unset TOWLINE_URL TOWLINE_TOKEN TOWLINE_PIN; \
	TOWLINE_HOME=$$(mktemp -d); export TOWLINE_HOME; \
	trap 'towline stop; rm -rf "$$TOWLINE_HOME"' EXIT; trap 'exit 130' INT TERM; \
	echo "cd examples/sweep && towline run sweep.sub --fresh"; \
	cd examples/sweep; towline run sweep.sub --fresh
	@cd examples/sweep/results && set -- *.txt && \
	printf '\n%s files in examples/sweep/results. The first three:\n\n' $$# && head -n 3 "$$1" "$$2" "$$3"

test: .venv/.installed
	$(IN_VENV) $(PYTEST) -m "not components and not thorough"

test-all: components test test-components

test-components: components
	tools/with-components $(PYTEST) -m "$(MARKS)"

components: extras
	tools/install-components

extras: .components/.filled

lint: .venv/.installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

docs: .venv/.installed
	.venv/bin/mkdocs build --strict
	@echo "Open build/manual/index.html"

chaos: .venv/.installed
	PYTHONPATH=tests .venv/bin/python -m chaos $(SEED:%=--seed %)

chaos-mutant: .venv/.installed
	PYTHONPATH=tests .venv/bin/python -m chaos.mutant --short $(SEED:%=--seed %)
	PYTHONPATH=tests .venv/bin/python -m chaos.mutant $(SEED:%=--seed %)

fault-seeds: .venv/.installed
	PYTHONPATH=tests .venv/bin/python -m simulation $(SEEDS)

SIMULATE := .venv/bin/towline simulate --cpus 2

policies: extras
	$(SIMULATE) preemptible --seeds 1000-1019 --plot docs/simulate-preemptible.svg
	$(SIMULATE) memoryless --seeds 1000-1019
	$(SIMULATE) one-length --seeds 1000-1019
	$(SIMULATE) renewables --seeds 2000-2019 --plot docs/simulate-renewables.svg
	$(SIMULATE) steady --seeds 2000-2019

bench: .venv/.installed
	PYTHONPATH=benchmarks $(IN_VENV) python -m peers --plot docs/performance.svg $(BENCH)
	$(IN_VENV) python benchmarks/matching.py
	$(IN_VENV) python benchmarks/workflows.py
	$(IN_VENV) python benchmarks/calls.py
	$(IN_VENV) python benchmarks/fair_share.py

bench-all: bench components
	tools/with-components python benchmarks/containers.py
	$(IN_VENV) python benchmarks/data.py
	$(IN_VENV) python benchmarks/dag.py
	$(IN_VENV) python benchmarks/backup.py
	$(IN_VENV) python benchmarks/usage.py

bench-scale: .venv/.installed
	$(IN_VENV) python benchmarks/queueing.py
	$(IN_VENV) python -m benchmarks.load
	$(IN_VENV) python -m benchmarks.load --tls

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	echo "Towline needs Python 3.11 or later, and $(PYTHON) is older or missing." >&2; \
	echo "Name another, such as: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	@echo "Installing Towline and its dependencies in .venv"
	@$(PIP) install --no-compile -c constraints.txt -e '.[dev]'
	@touch $@

# The tests that build and install Towline have no network, so their wheels are fetched beforehand.
.components/.filled: .venv/.installed
	@echo "Installing the extras, moto and HTCondor's bindings, and fetching wheels into .components"
	@rm -rf .components/wheels && mkdir -p .components/wheels
	@.venv/bin/python -c '$(LIST_DEPENDENCIES)' >.components/requirements.txt
	@$(PIP) wheel -c constraints.txt -r .components/requirements.txt --wheel-dir .components/wheels & \
	$(PIP) install --no-compile -c constraints.txt -e '.[all,dev,oracle]' && wait $$!
	@touch $@

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/ready

.PHONY: help install run test test-gpu test-slurm lint bench figures

help: ## List the targets
	@grep -hE '^[a-z%-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/%:/<name>:/; s/:.*## /\t/' | expand -t 18

install: $(READY) ## Set up .venv

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

$(READY): .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q nisrun data_gen
	touch $@

run: $(READY) ## Measure causal emergence in the SIR model
	$(BIN)/nisrun model=nisplus sim=sir noise.sigma=0.01

test: $(READY) ## Run the tests
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-gpu: $(READY) ## Test the CUDA path on a GPU
	$(BIN)/pytest -q -m gpu

test-slurm: $(READY) ## Test on a one-node Slurm in a private network (as root; see docs/sweeps.md)
	unshare --net $(BIN)/pytest -q -m slurm

# mypy and import-linter do not follow the package mapping of data_gen/, so they are given links.
lint: $(READY) ## Run ruff, mypy and the import contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/mapped/nisrun && ln -sfn $(CURDIR)/data_gen .venv/mapped/nisrun/data_gen
	MYPYPATH=.venv/mapped $(BIN)/mypy -p nisrun -p nisrun.data_gen
	rm -rf .venv/merged && mkdir -p .venv/merged && cp -rs $(CURDIR)/nisrun .venv/merged/
	cp -rs $(CURDIR)/data_gen .venv/merged/nisrun/
	cd .venv/merged && ../bin/lint-imports --no-cache $(CURDIR)/pyproject.toml

bench: $(READY) ## Time the product against the papers' training steps
	$(BIN)/python -m benchmarks.speed $(ARGS)

OUT ?= outputs/figures
TRAIN ?=
FIGURES = $(BIN)/python -m nisrun.figures --out "$(OUT)" --train "$(TRAIN)" \
	--film "$(FILM)" --rest "$(REST)" --labels "$(LABELS)"

figures: $(READY) ## Reproduce the papers' figures [OUT=directory] [TRAIN=paper]
	@$(FIGURES) all $(ARGS)

fig-%: $(READY) ## One of: spring information markov boolean sir-training sir-field sir-generalization sir-noise boids boids-noise life; fmri FILM=glob REST=glob [LABELS=table]
	@$(FIGURES) $* $(ARGS)

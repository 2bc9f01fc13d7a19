# Each target makes the environment first, if it is not there.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
TOOLS ?= .tools
SEAWEEDFS = $(TOOLS)/seaweedfs
CONSTRAINTS ?= constraints.txt
# Whole files, in the order that tests/conftest.py gives them.
PARALLEL = -n 2 --dist loadfile --no-loadscope-reorder
# The tests start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-cluster test-downloads test-oldest test-paper docs lint install

demo: install
	$(BIN)/curriculum-search run demo

# The tests of a bucket need SeaweedFS, which micromamba installs. Without either they are skipped.
test: install $(if $(shell command -v micromamba),$(SEAWEEDFS)/bin/weed)
	PATH="$(abspath $(SEAWEEDFS))/bin:$$PATH" $(BIN)/pytest $(PARALLEL)

test-slow: install $(if $(shell command -v micromamba),$(SEAWEEDFS)/bin/weed)
	PATH="$(abspath $(SEAWEEDFS))/bin:$$PATH" $(BIN)/pytest $(PARALLEL) -m slow

# As root, with apt-get and micromamba. The tests get no network but their own.
test-cluster: install $(SEAWEEDFS)/bin/weed
	for tool in sshd rsync ip mkfs.ext4 slurmd munged; do command -v $$tool >/dev/null || \
	  { apt-get update && apt-get install -y --no-install-recommends \
	    openssh-server rsync iproute2 e2fsprogs slurm-wlm munge; }; done
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[kubernetes,transformers]'
	PATH="$(abspath $(SEAWEEDFS))/bin:$$PATH" unshare --net --mount \
	  sh -c 'ip link set lo up && $(BIN)/pytest -m cluster'

# The lower bounds in pyproject.toml and the newest Python that we claim, in their own environment.
test-oldest:
	mkdir -p $(TOOLS)
	$(PYTHON) scripts/lower_bounds.py >$(TOOLS)/oldest.txt
	$(MAKE) test PYTHON=python3.12 VENV=$(TOOLS)/oldest CONSTRAINTS=$(TOOLS)/oldest.txt

test-downloads: install
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[examples,ja,ko,transformers]'
	HF_HOME="$${HF_HOME:-$(abspath $(TOOLS))/huggingface}" $(BIN)/pytest -m downloads

# As root, with apt-get. The browser gets no network but the loopback.
test-paper: install
	for tool in chromium pdflatex pdftotext ip; do command -v $$tool >/dev/null || \
	  { apt-get update && apt-get install -y --no-install-recommends \
	    chromium texlive-latex-recommended poppler-utils iproute2; }; done
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[browser]'
	unshare --net sh -c 'ip link set lo up && $(BIN)/pytest -m paper'

# Records the outputs and pictures of the README and the tutorial. It needs Chromium.
docs: install
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[browser]'
	$(BIN)/python scripts/record_docs.py $(TOOLS)/docs \
	  $(if $(CURRICULUM_SEARCH_CORPORA),--data "$(CURRICULUM_SEARCH_CORPORA)")

$(SEAWEEDFS)/bin/weed:
	micromamba create --yes --quiet --prefix $(abspath $(SEAWEEDFS)) --channel conda-forge seaweedfs

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

# eflomal's own flags have -march=native, and other processors may share this environment.
# Most of the libraries' modules are never imported, so Python compiles each as it is needed.
$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	MAKEFLAGS='CFLAGS=-Ofast\ -std=gnu99\ -fopenmp' \
	  $(BIN)/pip install --quiet --no-compile --constraint $(CONSTRAINTS) --editable '.[dev]'
	touch $@

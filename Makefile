PYTHON ?= python3
BIN := .venv/bin
# tests/conftest.py says which tests share a worker.
PYTEST := $(BIN)/python -m pytest --numprocesses=logical --maxprocesses=8 --durations=25
INSTALLED := .venv/.installed

# The tests start Python hundreds of times, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

# A goal's prerequisites run side by side. Several goals take turns, as each may boot a guest.
ifeq ($(words $(MAKECMDGOALS)),1)
MAKEFLAGS += --jobs=2
endif

.PHONY: help demo test test-quick test-full lint manifests reference docs release guest-packages guest-cache

help:
	@echo 'make demo        a real pod gets exclusive CPUs, in a disposable guest'
	@echo 'make test        lint, then the unit, API-server and guest tests'
	@echo 'make test-quick  the same without the guest'
	@echo 'make test-full   the same with the long runs'
	@echo 'make lint        ruff, mypy and import-linter'
	@echo 'make manifests   render deploy/*.yaml from the Helm chart'
	@echo 'make reference   bring docs/reference/ up to date with the code'
	@echo 'make docs        build the manual as a site, in build/docs/'
	@echo 'make release     build the wheel, sdist, image and chart, in dist/'
	@echo "Options for pytest go last, as in: make test-quick PYTEST_ARGS='-k matcher'"

demo: $(INSTALLED) guest-packages
	@$(BIN)/python -m rig.demo

test: guest-cache lint docs
	$(PYTEST) -m 'not full' $(PYTEST_ARGS)

test-quick: lint
	$(PYTEST) -m 'not guest and not full' $(PYTEST_ARGS)

test-full: guest-cache lint docs
	@rig/apt-install.sh buildah
	$(PYTEST) $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manifests: $(INSTALLED)
	$(BIN)/python -m rig.chart

reference: $(INSTALLED)
	$(BIN)/python -m hack.reference

docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs
	@cp build/docs/README.html build/docs/index.html

release: $(INSTALLED)
	@rig/apt-install.sh buildah mmdebstrap debian-archive-keyring uidmap
	$(BIN)/python -m hack.release $(RELEASE_ARGS)

guest-packages:
	@rig/apt-install.sh qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs fakeroot uidmap

guest-cache: $(INSTALLED) guest-packages
	@$(BIN)/python -m rig build

$(INSTALLED): setup.cfg
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || rig/apt-install.sh python3-venv
	@command -v openssl >/dev/null || rig/apt-install.sh openssl
	@echo 'Installing isolcpuset and its development tools into .venv'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

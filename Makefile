PYTHON ?= python3
BIN := .venv/bin
# For example: make test-quick PYTEST_ARGS='-k matcher'
PYTEST := $(BIN)/python -m pytest $(PYTEST_ARGS)
INSTALLED := .venv/.installed

.PHONY: help demo test test-quick test-full lint manifests guest-packages
.NOTPARALLEL:

help:
	@echo 'make demo        a real pod gets exclusive CPUs, in a disposable guest'
	@echo 'make test        lint, then the unit, API-server and guest tests'
	@echo 'make test-quick  the same without the guest'
	@echo 'make test-full   the same with the long runs'
	@echo 'make lint        ruff, mypy and import-linter'
	@echo 'make manifests   render deploy/*.yaml from the Helm chart'

demo: $(INSTALLED) guest-packages
	@$(BIN)/python -m rig.demo

test: lint guest-packages
	$(PYTEST) -m 'not full'

test-quick: lint
	$(PYTEST) -m 'not guest and not full'

test-full: lint guest-packages
	@rig/apt-install.sh buildah
	$(PYTEST)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manifests: $(INSTALLED)
	$(BIN)/python -m rig.chart

guest-packages:
	@rig/apt-install.sh qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs fakeroot uidmap

$(INSTALLED): setup.cfg
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || rig/apt-install.sh python3-venv
	@command -v openssl >/dev/null || rig/apt-install.sh openssl
	@echo 'Installing isolcpuset and its development tools into .venv'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

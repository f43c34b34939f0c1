# onnxruntime, which the tests need, and the newest pytorch-ignite do not take 3.15 yet.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
# The MONAI Deploy App SDK runs on nothing newer.
DEPLOY_PYTHON ?= PYENV_VERSION=3.13 python3.13
TORCH := $(shell grep '^torch==' requirements.txt)
PORT ?= 8000

.PHONY: demo test lint configs test-integration label deploy-env

demo: .venv/.installed
	.venv/bin/nodules demo

test: .venv/.dev
	.venv/bin/pytest

lint: .venv/.dev node_modules/.package-lock.json
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	npm run --silent check

configs: .venv/.installed
	.venv/bin/python tools/sync_configs.py

test-integration: .venv/.dev .venv-bare/.installed .venv-label/.installed .venv-deploy/.installed
	.venv/bin/pytest -m integration

label: .venv-label/.installed
	$(if $(STUDIES),,$(error give the folder of scans: make label STUDIES=FOLDER))
	.venv-label/bin/python tools/label/serve.py "$$STUDIES" --port $(PORT)

deploy-env: .venv-deploy/.installed

PYTHON_FITS := import sys; sys.version_info >= (3, 13) or sys.exit("This needs Python 3.13 or later, \
but $(PYTHON) is %d.%d. Name another: make PYTHON=python3.14" % sys.version_info[:2])

# torch goes in first, so that no other package chooses its version.
define new_environment
	@$(PYTHON) -c '$(PYTHON_FITS)'
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q $(TORCH)
endef

.venv/.installed: requirements.txt pyproject.toml
	$(new_environment)
	.venv/bin/pip install -q -r requirements.txt
	.venv/bin/pip install -q --no-deps -e .
	touch $@

.venv/.dev: requirements-dev.txt .venv/.installed
	.venv/bin/pip install -q -r requirements-dev.txt
	touch $@

# Only to check the viewer's page. Nothing else needs Node.
node_modules/.package-lock.json: package-lock.json
	npm ci --silent

# Only what a release zip asks for, and not the project.
.venv-bare/.installed: bundles/dig_cs_vnet/configs/metadata.json .venv/.installed
	$(new_environment)
	.venv/bin/nodules pack --out build/bare
	.venv/bin/python -m zipfile -e build/bare/dig_cs_vnet_v*.zip build/bare
	.venv-bare/bin/pip install -q -r build/bare/dig_cs_vnet/requirements.txt
	rm -r build/bare
	touch $@

# MONAI Label's own requirements, and pydicom-seg's, would bring numpy 1, which Python 3.13 and later do not have.
.venv-label/.installed: tools/label/requirements.txt pyproject.toml
	$(new_environment)
	.venv-label/bin/pip install -q -r $<
	.venv-label/bin/pip install -q --no-deps monailabel==0.8.5 pydicom-seg==0.4.1 -e .
	touch $@

.venv-deploy/.installed: override PYTHON = $(DEPLOY_PYTHON)
.venv-deploy/.installed: tools/deploy/requirements.txt pyproject.toml
	$(new_environment)
	.venv-deploy/bin/pip install -q -r $<
	.venv-deploy/bin/pip install -q --no-deps -e .
	touch $@

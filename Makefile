PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv

.PHONY: demo test lint

demo: .venv/.product
	$(BIN)/kiosk demo

test: .venv/.development
	@tools/system-packages.sh
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any Python installs uv, which then finds or downloads the version in .python-version.
# It runs outside this directory, where pyenv would fail if it lacked that version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv

# The demo omits the peers and test tools, which are most of the download.
.venv/.product: .python-version pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --inexact --no-dev
	@touch $@

.venv/.development: .python-version pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --inexact --all-extras --compile-bytecode
	@touch $@

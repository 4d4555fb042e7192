# `make demo` and `make test` need only Python 3.11+ and a C compiler. They make or reuse the environment in $(VENV).

PYTHON ?= python3
VENV ?= .venv
TESTS ?= -m "not slow"
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet

C_SOURCES := engines/singacpp/probe.c $(shell find engines/singacpp/csrc -name '*.[ch]')
OTHER_C_SOURCES := $(wildcard engines/gpukit/singa_gpukit/_sources/*.cl engines/gpukit/singa_gpukit/_sources/*.h benchmarks/*.c examples/plugins/*/*.[ch])
PACKAGES := singa singacpp singa_gpukit singacl singacuda singa_cudnn

.PHONY: demo test lint benchmark schemas gpu-check clean

demo: $(VENV)/.cpu
	$(BIN)/singa demo $(ARGS)

test: $(VENV)/.test
	$(BIN)/python -m pytest $(TESTS)

lint: $(VENV)/.checks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(PACKAGES:%=-p %)
	$(BIN)/lint-imports
	@echo clang-format; $(BIN)/clang-format --dry-run --Werror $(C_SOURCES) $(OTHER_C_SOURCES)

benchmark: $(VENV)/.cpu
	$(BIN)/python benchmarks/step.py $(ARGS)

# After a change to a .proto file. It needs protoc.
schemas:
	cd core/singa/formats/schemas && for file in *.proto; do protoc --descriptor_set_out=$${file%.proto}.binpb $$file || exit; done

gpu-check:
	.ci/gpu

clean:
	rm -rf $(VENV) build engines/*/build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --upgrade pip

$(VENV)/.cpu: pyproject.toml engines/singacpp/pyproject.toml $(C_SOURCES) | $(BIN)/python
	@echo Compiling the C engine. This takes about half a minute.
	$(INSTALL) -e . -e engines/singacpp
	touch $@

$(VENV)/.test: $(wildcard engines/*/pyproject.toml) tests/requirements.txt | $(VENV)/.cpu
	$(INSTALL) -r tests/requirements.txt -e engines/gpukit -e 'engines/singacl[pocl]' -e engines/singacuda -e engines/cudnn
	touch $@

$(VENV)/.checks: .ci/requirements.txt | $(VENV)/.test
	$(INSTALL) -r .ci/requirements.txt
	touch $@

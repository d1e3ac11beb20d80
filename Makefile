PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test lint reference model

demo: .venv/.plain
	$(BIN)/gridloop run rural-feeder --against local,balance

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/.plain
	$(BIN)/gridloop schema > docs/scenario.schema.json
	$(BIN)/gridloop schema --markdown > docs/reference.md

# The recipe of the shipped model. benchmarks/foresight.py runs it with other seeds too.
SEED ?= 0
%.onnx: | .venv/.dev
	$(BIN)/gridloop train $(sort $(wildcard benchmarks/training/*.yaml)) --method dhp --noise --updates 14000 --seed $(SEED) --out $@

model:
	rm -rf build/model
	$(MAKE) build/model/objectnet.onnx
	cp build/model/objectnet.onnx agents/objectnet/objectnet.onnx
	cp build/model/objectnet.svg docs/images/learning-curve.svg

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing gridloop into .venv; this takes a minute or two."
	@$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing gridloop with its training and test tools into .venv; this takes a few minutes."
	@$(INSTALL) '.[train,dev]' --no-compile
	@touch $@ .venv/.plain

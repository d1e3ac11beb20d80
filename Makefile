PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo check test lint docs reference model diagnoser experience generator-models reconfigure-model

demo: .venv/.plain
	$(BIN)/gridloop run rural-feeder --against local,balance

# The tests start many processes, each of which would take twice as long if it could not keep its bytecode.
unexport PYTHONDONTWRITEBYTECODE

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Lint, and the tests in tests/quick.txt: some of each layer, which need no system program and no training.
check: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile @tests/quick.txt

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The variable turns off the theme's notice about MkDocs 2, which pyproject.toml excludes.
docs: .venv/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

reference: .venv/.plain
	$(BIN)/gridloop schema > docs/scenario.schema.json
	$(BIN)/gridloop schema --markdown > docs/reference.md

# The recipe of the shipped model. benchmarks/foresight.py runs it with other seeds too.
SEED ?= 0
%.onnx: | .venv/.dev
	$(BIN)/gridloop train $(sort $(wildcard benchmarks/training/*.yaml)) --method dhp --noise --updates 4000 --seed $(SEED) --out $@

model:
	rm -rf build/model
	$(MAKE) build/model/objectnet.onnx
	cp build/model/objectnet.onnx agents/objectnet/objectnet.onnx
	cp build/model/objectnet.svg docs/images/learning-curve.svg

# The recipe of the shipped diagnoser.
diagnoser: | .venv/.dev
	rm -f build/diagnosis.json
	$(BIN)/gridloop train $(sort $(wildcard benchmarks/diagnosis-training/*.yaml)) --method diagnosis --seed $(SEED) --out build/diagnosis.json
	cp build/diagnosis.json agents/diagnosis

# The recipe of the shipped network that proposes switching states.
reconfigure-model: | .venv/.dev
	rm -f build/reconfigure.onnx
	$(BIN)/gridloop train $(sort $(wildcard benchmarks/reconfigure/*.yaml)) --method reconfigure --seed $(SEED) --out build/reconfigure.onnx
	cp build/reconfigure.onnx agents/reconfigure

# The recipes of the shipped discerner and repository.
experience: | .venv/.dev
	rm -rf build/shipped
	$(BIN)/gridloop experience train --seed $(SEED) --out build/shipped/discerner.json
	$(BIN)/gridloop experience fill benchmarks/experience/shipped.yaml --out build/shipped/repository
	$(BIN)/gridloop experience list build/shipped/repository --json > build/shipped/shipped.json
	cp build/shipped/*.json agents/experience

# The recipes of the shipped generator controllers. All meet the same faults.
MADE := build/generators
ON_FAULTS = $(BIN)/gridloop train benchmarks/dynamics/training.yaml --loadings 0.92 0.95 0.98 1.02 --seed $(SEED) --out $@
QUICKLY := --set dynamics.solver_step=20ms --set time.duration=5s
$(MADE)/pss.json: | .venv/.dev
	$(ON_FAULTS) --method pss $(QUICKLY)
$(MADE)/ctrnn.json: | .venv/.dev
	$(ON_FAULTS) --method ctrnn --inertias 0.75 1 1.25 $(QUICKLY)
$(MADE)/plant.json: | .venv/.dev
	$(ON_FAULTS) --method identify --optimiser adam
$(MADE)/dhp.json: $(MADE)/plant.json
	$(ON_FAULTS) --method dhp --plant $< --updates 360 --voltage-weight 0.05
$(MADE)/dhp-exciter.json: $(MADE)/plant.json
	$(ON_FAULTS) --method dhp --plant $< --exciter-only --delayed-share 0.1

generator-models: $(addprefix $(MADE)/,pss.json ctrnn.json dhp.json dhp-exciter.json)
	cp $^ agents/generators

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing gridloop into .venv; this takes a minute or two."
	@$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing gridloop with its training and test tools into .venv; this takes a few minutes."
	@$(INSTALL) '.[train,dynamics,dnp3,iec104,ocpp,opcua,fmi,helics,dev,docs]' --no-compile
	@touch $@ .venv/.plain

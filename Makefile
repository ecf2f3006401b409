PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
VENDOR := $(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target .venv/vendors
TICKETS := src/bertsmith/examples/tickets.csv
# PyTorch comes from pip, which honours a local wheel or a CPU-only index where uv would fetch the
# CUDA build. Its version is the lock file's.
TORCH = torch==$(shell sed -n '/^name = "torch"$$/{n;s/version = "\(.*\)"/\1/p;}' uv.lock)

.PHONY: install tools vendors demo bench stress docs test test-integration lint

install: .venv/installed

# Bytecode is compiled now: without it TensorFlow can take 25 s to import, on every run.
.venv/installed: pyproject.toml uv.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv "$(TORCH)"
	$(BIN)/uv export --quiet --frozen --no-hashes --extra dev --extra mlflow --extra torch \
		--prune torch --output-file .venv/requirements.txt > /dev/null
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps \
		--requirement .venv/requirements.txt
	$(BIN)/python -m compileall -q src flows tasks
	touch $@

# For the tests of pools and infra/, which skip without these.
tools:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge \
		kubernetes-server etcd kubernetes-helm opentofu terraform-provider-google \
		tflint actionlint shellcheck

# NVIDIA's own bindings, Triton's schema and MLflow's server, which tests hold our calls against.
# Each has a folder to itself, because their requirements clash with ours.
vendors: install
	$(VENDOR)/tensorrt10 tensorrt-cu13-bindings==10.16.1.11
	$(VENDOR)/tensorrt11 tensorrt-cu13-bindings==11.4.0.106
	$(VENDOR)/cuda cuda-bindings==13.5.1 cuda-pathfinder
	$(VENDOR)/triton tritonclient==2.75.0
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/vendors/mlflow
	$(BIN)/uv pip install --quiet --python .venv/vendors/mlflow/bin/python mlflow==3.18.2
	mkdir -p .venv/vendors/empty
	for name in $(foreach v,10 11,nvinfer.so.$v nvinfer_plugin.so.$v nvonnxparser.so.$v); do \
		cc -shared -fPIC -o .venv/vendors/empty/lib$$name tests/standins/tensorrt_entry_points.c; \
	done
	touch .venv/vendors/installed

demo: install
	$(BIN)/bertsmith train $(TICKETS) --output demo-output
	@echo '"I was billed two times for one order" is:'
	@$(BIN)/bertsmith predict demo-output "I was billed two times for one order"

# make bench DATA=folder OPTIONS="--work imdb --turns 5"
bench: install
	$(BIN)/python benchmarks/training.py $(if $(DATA),--data "$(DATA)") $(OPTIONS)
	$(BIN)/python benchmarks/overhead.py

# make stress STRESS_SEED=1
stress: install
	$(PYTEST) -m stress --ignore tests/test_stress.py
	FUZZ_ROUNDS=1000 $(BIN)/pytest --numprocesses 3 -m "" tests/test_stress.py tests/test_fuzzing.py

docs: install
	$(BIN)/python tests/recipe_reference.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m "not integration and not stress"

test-integration: install
	$(PYTEST) -m "integration and not stress"

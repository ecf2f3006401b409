PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
VENDOR := $(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target .venv/vendors
TICKETS := src/bertsmith/examples/tickets.csv
# PyTorch comes from pip, which honours a local wheel or a CPU-only index where uv would fetch the
# CUDA build. Its version is the lock file's.
TORCH = torch==$(shell sed -n '/^name = "torch"$$/{n;s/version = "\(.*\)"/\1/p;}' uv.lock)
# That build is for CUDA 13. An older driver or card gets TensorFlow's CUDA 12 libraries too.
CUDA12 = $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, '/^[0-9]+\./ && ($$1 + 0 < 580 || $$2 + 0 < 7.5) { print "--extra tensorflow-cuda"; exit }')

.PHONY: install tools vendors demo bench stress docs pins test test-integration test-images lint

install: .venv/installed

# Bytecode is compiled now: without it TensorFlow can take 25 s to import, on every run.
.venv/installed: pyproject.toml uv.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv "$(TORCH)"
	$(BIN)/uv export --quiet --frozen --no-hashes --extra dev --extra mlflow --extra torch $(CUDA12) \
		--extra s3 --extra azure --extra postgres --prune torch --output-file .venv/requirements.txt > /dev/null
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps \
		--requirement .venv/requirements.txt
	$(BIN)/python -m compileall -q src flows tasks
	touch $@

# For the tests of pools, infra/, S3 and databases, which skip without these.
tools:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge \
		kubernetes-server etcd kubernetes-helm opentofu terraform-provider-google \
		tflint actionlint shellcheck postgresql minio-server

# NVIDIA's own bindings, Triton's schema and server, and MLflow's server, which tests hold our calls against.
# Each has a folder to itself, because their requirements clash with ours.
vendors: install
	$(VENDOR)/tensorrt10 tensorrt-cu13-bindings==10.16.1.11
	$(VENDOR)/tensorrt11 tensorrt-cu13-bindings==11.4.0.106
	$(VENDOR)/cuda cuda-bindings==13.5.1 cuda-pathfinder
	$(VENDOR)/triton tritonclient==2.75.0
	$(VENDOR)/tritonserver nvidia-pytriton==0.7.0 numpy==1.26.4
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/vendors/mlflow
	$(BIN)/uv pip install --quiet --python .venv/vendors/mlflow/bin/python mlflow==3.18.2
	mkdir -p .venv/vendors/empty
	for name in $(foreach v,10 11,nvinfer.so.$v nvinfer_plugin.so.$v nvonnxparser.so.$v); do \
		cc -shared -fPIC -o .venv/vendors/empty/lib$$name tests/standins/tensorrt_entry_points.c; \
	done
	touch .venv/vendors/installed

demo: install
	$(BIN)/bertsmith train $(TICKETS) --model auto --output demo-output
	@echo '"I was billed two times for one order" is:'
	@$(BIN)/bertsmith predict demo-output "I was billed two times for one order"

# make bench DATA=folder OPTIONS="--work imdb --turns 5"
bench: install
	$(BIN)/python benchmarks/training.py $(if $(DATA),--data "$(DATA)") $(OPTIONS)
	$(BIN)/python benchmarks/overhead.py

# make stress STRESS_SEED=1
stress: install
	$(PYTEST) -m stress --ignore tests/stress/test_stress.py
	FUZZ_ROUNDS=1000 $(BIN)/pytest --numprocesses 3 -m "" tests/stress/test_stress.py tests/stress/test_fuzzing.py

docs: install
	$(BIN)/python tests/recipe_reference.py

# After `uv lock`: what each image installs.
pins: install
	$(BIN)/python tests/image_pins.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m "not integration and not stress and not images"

test-integration: install
	$(PYTEST) -m "integration and not stress and not images"

# As root, with Debian's buildah, podman, runc and debootstrap, and 40 GB of disk.
test-images: install
	$(BIN)/pytest -m images tests/integration/test_images.py

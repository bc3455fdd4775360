# Each target sets up what it needs, in its own environment. PYTHON must be 3.11 or later.
PYTHON ?= python3
SHARED ?= ../shared
BIN := .venv/bin
PEERS := .venv-peers/bin
OLD_PEERS := .venv-peers4/bin
# Test workers each take a core, so BLAS must not take more.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto
# By default, onnxruntime and huggingface_hub contact their makers.
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test test-long test-cluster test-data test-peers test-ports test-js test-gpu test-windows test-runtimes test-cpp test-floors lint wheel-check runtime-check golden golden-bert audit benchmark parity translation

$(BIN)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[plot]'
	@touch $@

$(BIN)/.dev: $(BIN)/.installed
	$(BIN)/pip install --quiet -e '.[dev]'
	@touch $@

$(PEERS)/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	$(PEERS)/pip install --quiet -e '.[peers]'
	$(PEERS)/pip install --quiet --no-deps openvino nncf  # both would bring telemetry
	@touch $@

# transformers 5 has dropped head_mask and the question-answering pipeline.
$(OLD_PEERS)/.installed:
	$(PYTHON) -m venv .venv-peers4
	$(OLD_PEERS)/pip install --quiet torch==2.13.0 'transformers==4.57.*' sentencepiece protobuf
	@touch $@

# Without what their XLNet does not import: TensorFlow, and PaddleNLP's old pins.
.venv-keras/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -e . pytest keras==3.15.1 jax regex tokenizers kagglehub kagglesdk==0.1.28
	$(@D)/bin/pip install --quiet --no-deps keras-hub==0.32.0
	@touch $@

.venv-paddle/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -e . pytest paddlepaddle==3.3.1 aistudio-sdk==0.2.6 'huggingface_hub<1' \
		colorama colorlog datasets fastapi jieba jinja2 regex rich seqeval typer uvicorn
	$(@D)/bin/pip install --quiet --no-deps paddlenlp==2.8.1
	@touch $@

demo: $(BIN)/.installed
	$(BIN)/xlnet-onnx demo

test: $(BIN)/.dev
	$(PYTEST)

test-long: $(BIN)/.dev
	HYPOTHESIS_PROFILE=long $(PYTEST) -m 'hypothesis and not (data or peers or cluster)'

$(BIN)/.cluster: $(BIN)/.dev
	$(BIN)/pip install --quiet -e '.[mpi,ray]' mpich
	@touch $@

test-cluster: $(BIN)/.cluster
	$(PYTEST) -m cluster tests/training tests/onnx

test-data: $(BIN)/.dev
	XLNET_SHARED=$(SHARED) $(PYTEST) -m data

test-peers: $(PEERS)/.installed
	$(PEERS)/pytest -q -m peers tests/test_docs.py tests/test_examples.py tests/checkpoint tests/text tests/decoding \
		tests/onnx/test_output.py

test-ports: .venv-keras/.installed .venv-paddle/.installed
	.venv-keras/bin/pytest -q -m peers tests/conformance/test_ports.py -k keras
	.venv-paddle/bin/pytest -q -m peers tests/conformance/test_ports.py -k paddle

js/node_modules/.package-lock.json: js/package-lock.json
	npm ci --prefix js --no-audit --no-fund

test-js: $(BIN)/.dev js/node_modules/.package-lock.json
	XLNET_TEST_JS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q tests/javascript

test-gpu: $(BIN)/.cluster
	bash .ci/gpu $(BIN)

test-windows: $(BIN)/.installed
	bash .ci/windows $(BIN)/python

$(BIN)/.openvino: $(BIN)/.dev
	$(BIN)/pip install --quiet --no-deps openvino  # it would bring telemetry
	@touch $@

# The oldest onnxruntime that a standalone folder is for needs NumPy 1.
.venv-runtimes/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile onnxruntime==1.17.3 'numpy<2' tract
	@touch $@

test-runtimes: $(BIN)/.openvino .venv-runtimes/.installed
	XLNET_TEST_RUNTIMES=$(CURDIR)/.venv-runtimes/bin/python $(PYTEST) tests/onnx/graph/test_runtimes.py

.venv-cpp/classify: examples/classify.cpp
	test -d $(@D) || micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge 'onnxruntime-cpp=1.24.2=*cpu'
	$(CXX) -std=c++17 -Wall $< -o $@ -I$(@D)/include/onnxruntime -I$(@D)/include/onnxruntime/core/session \
		-L$(@D)/lib -Wl,-rpath,$(CURDIR)/$(@D)/lib -lonnxruntime

test-cpp: $(BIN)/.dev .venv-cpp/classify
	XLNET_TEST_CPP=$(CURDIR)/.venv-cpp/classify $(BIN)/pytest -q tests/onnx/building/test_standalone.py -k cpp

test-floors:
	bash .ci/floors $(PYTHON)

lint: $(BIN)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

wheel-check: $(BIN)/.dev
	bash .ci/wheel-check $(BIN)/python

runtime-check: $(BIN)/.dev
	bash .ci/runtime-check $(BIN)/python

golden:
	$(PYTHON) -m golden

golden-bert: $(OLD_PEERS)/.installed
	$(OLD_PEERS)/python golden/bert.py

audit: $(BIN)/.dev
	$(BIN)/python -m tests.audit

benchmark: $(PEERS)/.installed
ifeq ($(filter-out cpu,$(DEVICE)),)
	$(PEERS)/python -m benchmarks.speed $(TOKENIZER) $(SENTENCES) $(if $(RECORD),--record --chart docs/images/speed.png)
else
	$(PEERS)/python -m benchmarks.speed.gpu $(DEVICE) $(if $(PEER_DEVICE),--peer-device $(PEER_DEVICE))
endif

parity: $(PEERS)/.installed $(OLD_PEERS)/.installed
	$(PEERS)/python -m benchmarks.parity --peer-4 $(OLD_PEERS)/python \
		$(if $(MODEL),--model $(MODEL)) $(if $(DATA),--data $(DATA)) $(if $(LIMIT),--limit $(LIMIT))

translation: $(PEERS)/.installed
	$(if $(DATA),,$(error Give DATA, the folder that holds multi30k))
	OPENBLAS_NUM_THREADS=1 $(PEERS)/python -m benchmarks.translation $(DATA)/multi30k
	OPENBLAS_NUM_THREADS=1 $(PEERS)/python -m benchmarks.translation.templates $(DATA)/multi30k
	OPENBLAS_NUM_THREADS=1 $(PEERS)/python -m benchmarks.translation.ablation $(DATA)/multi30k

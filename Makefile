# Each target sets up what it needs in .venv. Only Python 3.11 or later has to be installed.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt
KUBERAY := github.com/ray-project/kuberay/ray-operator@v1.8.0
# Tests start hundreds of processes. Without bytecode, each would first compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs benchmarks install-check constraints

demo: .venv/has-demo
	$(BIN)/headwater demo

# Kafka takes Java 17 and Maven, Home Assistant and SeaweedFS micromamba, and KubeRay's schema Go. Without those, their
# tests are skipped. Tests of live runs mostly wait, so it takes five workers to keep two cores busy.
test: .venv/has-test $(if $(shell command -v mvn),.tools/kafka) $(if $(shell command -v go),.tools/rayclusters.yaml) \
		$(if $(shell command -v micromamba),.tools/home-assistant .tools/seaweedfs)
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 5 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/has-demo
	$(BIN)/python -X utf8 -c "from headwater.flow.reference import reference; text = reference(); open('docs/reference.md', 'w').write(text)"

benchmarks: .venv/has-benchmarks .venv/has-test .tools/kafka .tools/moa .tools/quix .tools/base .tools/seaweedfs
	$(BIN)/python benchmarks/run.py $(ARGS)

install-check: $(UV)
	UV=$(abspath $(UV)) PYTHON=$(PYTHON) .ci/install-check

constraints: $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --group test --group lint --group benchmarks --upgrade \
		--universal --python-version 3.11 --no-header --no-annotate --output-file constraints.txt

.tools/kafka: tests/kafka-server.xml
.tools/moa: benchmarks/moa.xml
.tools/kafka .tools/moa: | $(UV)
	rm -rf $@ $@.part
	mvn --quiet --batch-mode --file $^ dependency:copy-dependencies -DoutputDirectory=$(abspath $@.part)
	mv $@.part $@

.tools/home-assistant: | $(UV)
	rm -rf $@.python
	micromamba create --quiet --yes --prefix $(abspath $@.python) --override-channels --channel conda-forge python=3.14
	$(UV) venv --quiet --clear --relocatable --python $@.python/bin/python $@.part
	$(UV) pip install --quiet --python $@.part/bin/python homeassistant==2026.12.4 paho-mqtt==2.1.0 aiohasupervisor==0.11.0
	mv $@.part $@

.tools/seaweedfs: | $(UV)
	micromamba create --quiet --yes --prefix $(abspath $@) --override-channels --channel conda-forge seaweedfs=4.18

# The schema of a RayCluster.
.tools/rayclusters.yaml: | $(UV)
	go mod download $(KUBERAY)
	install -m 644 "$$(go env GOMODCACHE)/$(KUBERAY)/config/crd/bases/ray.io_rayclusters.yaml" $@.part
	mv $@.part $@

# Quix Streams, a peer, needs other versions of some libraries than we do.
.tools/quix: | $(UV)
	$(UV) venv --quiet --python .tools/bin/python $@
	$(UV) pip install --quiet --compile-bytecode --python $@/bin/python quixstreams==3.28.1 river==0.27.0

# What a gateway installs: no extras.
.tools/base: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --clear --python .tools/bin/python $@
	$(UV) pip install --quiet --compile-bytecode --python $@/bin/python --constraint constraints.txt --editable .

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

.venv/has-demo: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python .tools/bin/python .venv
	$(INSTALL) --editable ".[batch,cluster,demo,graph,kafka,postgres,server,sql]"
	@touch $@

.venv/has-%: .venv/has-demo
	$(INSTALL) --group $*
	@touch $@

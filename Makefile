# Every target works on a fresh clone with Python 3.11 or later, git and make. Only `kind` and `test-ui` need more.
PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin
READY  := $(VENV)/.installed

# Without cached bytecode, every start of the daemon would compile the checkout again.
unexport PYTHONDONTWRITEBYTECODE

SANDBOX ?= .sandbox
MEMBERS := member1 member2 member3
KIND    := build/kind
kubectl  = $(SANDBOX)/kubectl --kubeconfig $(SANDBOX)/$(1).kubeconfig
# Runs pytest and prints its output at the end, so that runs side by side do not mix theirs.
in_one_piece = output=$$($(BIN)/pytest --quiet $(1) 2>&1); code=$$?; printf '%s\n' '$@:' "$$output"; exit $$code

.PHONY: install lint check unit test soak test-acceptance test-charts test-skew test-packaging record-release binary demo demo-down bench bench-large bench-fleet kind kind-down

install: $(READY)

$(READY): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "karmadad needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	@touch $@

lint: $(READY)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The quick check. It needs no cluster, and leaves out the scenarios, which cost as much as all other unit tests.
check: $(READY)
	$(MAKE) --keep-going --jobs 3 unit lint

# In two halves, for two cores.
SCENARIOS := tests/unit/controllers/scenarios
.PHONY: unit-1 unit-2 scenarios scenarios-1 scenarios-2
unit: unit-1 unit-2

unit-1 unit-2: unit-%: $(READY)
	@$(call in_one_piece,--half $* tests/unit --ignore $(SCENARIOS))

scenarios: $(READY)
	$(MAKE) --keep-going --jobs 2 scenarios-1 scenarios-2

scenarios-1 scenarios-2: scenarios-%: $(READY)
	@$(call in_one_piece,--half $* $(SCENARIOS))

# tests/lanes.py says what is in each.
LANES := lane-fleet lane-bare lane-outages lane-rest lane-soak
# The longest come first, and the others start as those end.
PARTS := lane-fleet memory-unit memory-simulator lane-bare lane-rest lane-outages lint lane-soak
# An idle fleet uses CPU too, so more lanes at once are slower, not faster.
JOBS  ?= 3
.PHONY: memory-simulator memory-unit $(LANES)

# With ARGS, such as '-k drift', it is one plain run of pytest.
test: $(READY)
ifdef ARGS
	$(MAKE) lint
	$(BIN)/pytest $(ARGS)
else
	$(MAKE) --keep-going --jobs $(JOBS) $(PARTS)
endif

memory-simulator memory-unit: memory-%: $(READY)
	@$(call in_one_piece,tests/$*)

$(LANES): lane-%: $(READY)
	@$(call in_one_piece,--lane $* -m "not slow" tests/e2e tests/soak)

# Seeded rounds of acts and faults, in memory. docs/internals/simulator.md says more.
ROUNDS ?= 1000
SEED   ?= 1
.PHONY: simulate mutations
simulate: $(READY)
	$(BIN)/python -m tests.simulator --rounds $(ROUNDS) --seed $(SEED) $(if $(filter file,$(origin JOBS)),,--jobs $(JOBS)) $(ARGS)

mutations: $(READY)
	$(BIN)/python -m tests.simulator.mutations $(ARGS)

SOAK_ROUNDS ?= 200
soak: $(READY)
	SOAK_ROUNDS=$(SOAK_ROUNDS) CRASH_AFTER_EVERY_WRITE=1 $(BIN)/pytest tests/e2e/test_crashes.py tests/soak --capture=no $(ARGS)

# Whole stories on real API servers, which need fleets of their own or minutes to play out.
test-acceptance: $(READY)
	$(BIN)/pytest tests/acceptance $(ARGS)
	$(BIN)/pytest tests/e2e -m slow $(ARGS)

# The web page in the Chromium on PATH, on a sandbox of its own.
.PHONY: test-ui
test-ui: $(READY)
	$(BIN)/pytest tests/ui $(ARGS)

# Public Helm charts, as folders or archives: make test-charts CHARTS="podinfo/ cert-manager.tgz"
test-charts: $(READY)
	CHARTS='$(CHARTS)' $(BIN)/pytest tests/charts --verbose -rfEP $(ARGS)

# Old and new Kubernetes side by side. For other versions: make test-skew SKEW_HOSTS=1.32 SKEW_MEMBERS="1.22 1.29"
test-skew: $(READY)
	$(BIN)/pytest tests/skew $(ARGS)

# The wheel, a git URL, the single file and a Kubernetes upgrade. They download and build for some minutes.
test-packaging: $(READY)
	$(BIN)/pytest tests/packaging $(ARGS)

# Records the public surface of a released commit and what it stores, which later versions are tested against.
COMMIT ?= HEAD
record-release: $(READY)
	$(BIN)/python -m tests.released.record $(COMMIT)

binary: $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement packaging/requirements.lock
	$(BIN)/pyinstaller --clean --noconfirm --log-level WARN --workpath build/binary --distpath dist packaging/karmadad.spec

demo: $(READY)
	@$(BIN)/karmadad sandbox down --dir $(SANDBOX) >/dev/null
	$(BIN)/karmadad sandbox up --dir $(SANDBOX) --daemon >/dev/null
	@for member in $(MEMBERS); do $(call kubectl,host) wait --for=create --timeout=60s cluster/$$member >/dev/null || exit; done
	$(call kubectl,host) wait --for=condition=Ready --timeout=120s clusters --all
	$(call kubectl,host) apply -f examples/nginx/
	$(call kubectl,host) rollout status deployment/nginx --timeout=120s
	@for cluster in host $(MEMBERS); do \
		printf '\n%s\n' $$cluster; $(call kubectl,$$cluster) get deployment nginx || exit; \
	done
	@printf '\n%s\n\n' 'It keeps running. Go on with:'
	@printf '  %s\n' \
		'export PATH="$(abspath $(SANDBOX)):$(abspath $(BIN)):$$PATH" KUBECONFIG="$(abspath $(SANDBOX))/host.kubeconfig" KARMADAD_CONFIG="$(abspath $(SANDBOX))/karmadad.yaml"' \
		'kubectl get clusters,resourcebindings' \
		'kubectl scale deployment nginx --replicas 12' \
		'kubectl --kubeconfig $(SANDBOX)/member3.kubeconfig get pods' \
		'karmadad ui    # opens a live web page of the fleet' \
		'make demo-down'

demo-down: $(READY)
	$(BIN)/karmadad sandbox down --dir $(SANDBOX)

bench: $(READY)
	$(BIN)/python -m tests.bench $(ARGS)

bench-large: $(READY)
	$(BIN)/python -m tests.bench.large $(ARGS)

bench-fleet: $(READY)
	$(BIN)/python -m tests.bench.fleet $(ARGS)

# The portable tests, against kind clusters. The clusters stay for the next run, until `make kind-down`.
kind: $(READY)
	@command -v kind >/dev/null || { echo 'make kind needs kind and a container engine' >&2; exit 1; }
	@mkdir -p $(KIND)
	@for cluster in host $(MEMBERS); do \
		options="--name karmadad-$$cluster --kubeconfig $(KIND)/$$cluster.kubeconfig"; \
		config=; [ $$cluster = host ] && config='--config tests/harness/kind-host.yaml'; \
		if kind get clusters | grep -qx karmadad-$$cluster; \
		then kind export kubeconfig $$options; else kind create cluster $$options $$config; fi || exit; \
	done
	$(BIN)/pytest tests/e2e --host-kubeconfig=$(KIND)/host.kubeconfig \
		$(foreach member,$(MEMBERS),--member-kubeconfig=$(KIND)/$(member).kubeconfig) $(ARGS)

kind-down:
	kind delete clusters $(addprefix karmadad-,host $(MEMBERS))
	rm -rf $(KIND)

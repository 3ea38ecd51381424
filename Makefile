# Where `make tools` puts etcd, Kubernetes, ClickHouse, ZooKeeper and the linter.
export TESTENV_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kubectl-clickhouse

PLUGIN := bin/kubectl-clickhouse
TESTENV := bin/testenv
WITH_PLUGIN := TESTENV_PLUGIN="$(abspath $(PLUGIN))"
UNIT_PACKAGES = $(shell go list ./... | grep -v "^$$(go list -m)/test/")
SLOW_PACKAGES = $(shell go list -tags slow ./test/... | grep -vE '/test/(assert|sim|e2e)$$')
# -count=1: Go's test cache does not know that these tests depend on the plugin's source.
# -p 1: each package starts its own control plane.
# -parallel 8: the tests mostly wait on timers, so run more of them than there are cores.
TEST_WITH_PLUGIN := $(WITH_PLUGIN) go test -count=1 -p 1 -parallel 8 -timeout 30m
# kubectl's libraries bring in kustomize, whose unused loader of Go plugins keeps the linker from
# dropping dead code. Without it the plugin maps 20 MB less.
BUILD_TAGS := kustomize_disable_go_plugin_support
BENCH ?= .
RELEASE_TOOLS := $(TESTENV_TOOLS)/release/bin
KREW_VERSION := v0.4.3
KREW_TOOLS := $(TESTENV_TOOLS)/krew-$(KREW_VERSION)
WITH_RELEASE_TOOLS := PATH="$(RELEASE_TOOLS):$(KREW_TOOLS):$$PATH"

.DEFAULT_GOAL := help
.PHONY: help tools build docs lint bench soak demo sandbox $(TESTENV)
.PHONY: test test-unit test-sim test-e2e test-slow
.PHONY: release-tools krew-install release-check

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: ## Install the test environment's programs, without root
	@test/install-tools.sh "$(TESTENV_TOOLS)"

build: ## Build bin/kubectl-clickhouse
	go build -tags $(BUILD_TAGS) -o $(PLUGIN) ./cmd/kubectl-clickhouse

docs: ## Write docs/commands.md from the commands' own help
	go test ./docs -run TestCommandReferenceIsCurrent -rewrite

lint: ## Run golangci-lint and go vet
	@test/install-tools.sh "$(TESTENV_TOOLS)" lint
	"$(TESTENV_TOOLS)/lint/golangci-lint" run
	go vet -tags slow ./...

test: test-unit test-sim test-e2e ## Run the unit tests, the simulation and the end-to-end tests

test-unit: ## Run the unit tests, with the race detector
	go test -race $(UNIT_PACKAGES) ./test/assert

test-sim: ## Run the simulation, on virtual time
	go test ./test/sim

test-e2e: tools build ## Run the end-to-end tests, on a real control plane
	$(TEST_WITH_PLUGIN) ./test/e2e

test-slow: tools build ## Run the remaining tests: slow end-to-end tests, current ClickHouse, the test environment
	$(TEST_WITH_PLUGIN) -tags slow $(SLOW_PACKAGES)

bench: tools build ## Run the benchmarks; BENCH=REGEXP selects some
	$(WITH_PLUGIN) go test -run '^$$' -bench "$(BENCH)" -benchtime 1x -timeout 3h ./test/bench

soak: tools build ## Measure the healer's memory for 20 minutes at 387 hosts; ARGS="-duration 2m -shards 8" for less
	$(WITH_PLUGIN) go test -v -run '^$$' -bench . -benchtime 1x -timeout 0 ./test/soak $(ARGS)

demo: tools build $(TESTENV) ## Restart and upgrade a real cluster under load, and print the request counts
	$(WITH_PLUGIN) $(TESTENV) demo

sandbox: tools build $(TESTENV) ## Keep a cluster up to try commands on; ARGS="--fleet 16x2" for fake hosts
	$(WITH_PLUGIN) $(TESTENV) sandbox $(ARGS)

release-tools:
	@test/install-tools.sh "$(TESTENV_TOOLS)" release
	@test -x "$(KREW_TOOLS)/krew" -a -x "$(KREW_TOOLS)/validate-krew-manifest" || GOBIN="$(KREW_TOOLS)" go install \
		sigs.k8s.io/krew/cmd/krew@$(KREW_VERSION) sigs.k8s.io/krew/cmd/validate-krew-manifest@$(KREW_VERSION)

krew-install: release-tools ## Build a snapshot release for this platform, and install it with krew into KREW_ROOT
	$(WITH_RELEASE_TOOLS) krew/install.sh

release-check: release-tools tools ## Check the workflows, build every platform, and test each installation method
	$(WITH_RELEASE_TOOLS) actionlint
	$(WITH_RELEASE_TOOLS) goreleaser check
	$(WITH_RELEASE_TOOLS) goreleaser release --snapshot --clean --parallelism 1 --timeout 2h
	krew/manifest.sh dist >dist/clickhouse.yaml
	$(WITH_RELEASE_TOOLS) validate-krew-manifest -manifest dist/clickhouse.yaml -skip-install
	go test -tags release -count=1 -timeout 30m ./test/install

$(TESTENV):
	go build -o $@ ./test/cmd/testenv

GO      ?= go
comma   := ,
VERSION ?= $(shell scripts/version)
EPOCH   ?= $(shell git log -1 --format=%ct 2>/dev/null)
LDFLAGS  = -X github.com/routedlb/routedlb/internal/version.stamped=$(VERSION)
RELEASE  = CGO_ENABLED=0 $(GO) build -trimpath -ldflags '$(LDFLAGS)'

# Where scripts/tools puts what the distribution does not package.
export ROUTEDLB_TOOLS ?= $(HOME)/.cache/routedlb
export PATH := $(PATH):$(ROUTEDLB_TOOLS)/kubernetes/bin:$(ROUTEDLB_TOOLS)/bin:/usr/sbin:/sbin

# The lab makes network namespaces, which takes root.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=ROUTEDLB_SAMPLES,ROUTEDLB_E2E_BIN,ROUTEDLB_TOOLS,NO_COLOR env 'PATH=$(PATH)')
E2E_BIN ?= $(CURDIR)/bin/e2e
# Property tests draw the same cases every time.
export RAPID_SEED ?= 1

.PHONY: build manual install packages test test-full unit e2e e2e-programs cluster-lab lint demo demo-cluster bench bench-cluster tools clean

BIN      ?= bin
PROGRAMS ?= lbagent lbctl lbcluster
build:
	$(RELEASE) -o '$(BIN)/' $(PROGRAMS:%=./cmd/%)

# Manual pages and shell completions, from the programs themselves.
SHARE ?= $(BIN)/share
manual:
	rm -rf '$(SHARE)' && mkdir -p '$(SHARE)/man1' '$(SHARE)/completions'
	for program in $(PROGRAMS); do \
		SOURCE_DATE_EPOCH=$(EPOCH) CGO_ENABLED=0 $(GO) run -trimpath -tags manpages -ldflags '$(LDFLAGS)' ./cmd/$$program '$(SHARE)/man1' || exit; done
	for program in $(filter-out lbagent,$(PROGRAMS)); do for shell in bash zsh fish; do \
		CGO_ENABLED=0 $(GO) run -trimpath ./cmd/$$program completion $$shell > '$(SHARE)/completions/'$$program.$$shell || exit; done; done

PREFIX ?= /usr/local
install: build manual
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' packaging/install '$(BIN)' '$(SHARE)' routedlb $(filter lbcluster,$(PROGRAMS))

# lbcluster builds x86-64 clusters, and is packaged only for that.
DIST    ?= dist
ARCHES  ?= amd64 arm64
FORMATS ?= rpm deb
packages: manual
	@scripts/tools packages
	mkdir -p '$(DIST)' && rm -f $(foreach name,routedlb lbcluster,'$(DIST)'/$(name)*.rpm '$(DIST)'/$(name)*.deb)
	for arch in $(ARCHES); do \
		rm -rf '$(BIN)/'$$arch; programs='./cmd/lbagent ./cmd/lbctl'; \
		[ $$arch != amd64 ] || programs='$(PROGRAMS:%=./cmd/%)'; \
		GOARCH=$$arch $(RELEASE) -o '$(BIN)/'$$arch/ $$programs && \
		SOURCE_DATE_EPOCH=$(EPOCH) VERSION='$(VERSION)' ARCH=$$arch FORMATS='$(FORMATS)' packaging/build '$(BIN)/'$$arch '$(SHARE)' '$(DIST)' || exit; done
	cd '$(DIST)' && sha256sum $$(ls | grep -E '^(routedlb|lbcluster).*\.(rpm|deb)$$') > SHA256SUMS

test: unit e2e

# Also the three-domain cluster, and the other runs that are too long for CI.
test-full: unit
	$(MAKE) e2e E2E_FLAGS='-tags full -timeout 120m'

unit:
	@scripts/tools unit
	$(GO) test -race $$($(GO) list ./... | grep -v '/e2e$$')

# RUN=regexp chooses tests.
e2e: tools e2e-programs
	ROUTEDLB_E2E_BIN='$(E2E_BIN)' $(GO) test -race -count=1 -timeout 45m -parallel 3 -run '$(RUN)' $(E2E_FLAGS) \
		$(if $(AS_ROOT),-exec "$(AS_ROOT)") ./e2e

e2e-programs:
	$(MAKE) packages BIN='$(E2E_BIN)' DIST='$(E2E_BIN)/dist'
	$(MAKE) packages BIN='$(E2E_BIN)/newer' DIST='$(E2E_BIN)/newer/dist' VERSION='$(VERSION)+newer' PROGRAMS='lbagent lbctl' ARCHES=$$($(GO) env GOARCH)
	$(RELEASE) -o '$(E2E_BIN)/release/' ./cmd/... ./internal/lab/demo ./internal/lab/standin/...
	$(GO) build -race -ldflags '$(LDFLAGS)' -o '$(E2E_BIN)/race/' ./cmd/...

# Built as a release is, so that both share what is compiled.
lint: export CGO_ENABLED = 0
lint: export GOFLAGS += -trimpath
lint:
	@scripts/tools lint
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "gofmt -w $$unformatted"; exit 1; }
	$(GO) vet -tags manpages,full ./...
	'$(ROUTEDLB_TOOLS)/lint/bin/golangci-lint' run --build-tags manpages,full ./...

# ROUTER=frr|bird chooses the router; KEEP=1 leaves the lab running.
demo: build
	@scripts/tools lab
	$(GO) build -o bin/lab/ ./internal/lab/demo
	@$(AS_ROOT) bin/lab/demo -router $(or $(ROUTER),frr) $(if $(KEEP),-keep)

cluster-lab:
	@scripts/tools lab kubernetes cluster
	$(MAKE) packages BIN=bin/lab DIST=bin/lab PROGRAMS='lbagent lbctl' ARCHES=amd64 FORMATS=deb
	$(RELEASE) -o bin/lab/ ./cmd/lbcluster ./internal/lab/standin/... ./internal/lab/demo-cluster

# DOMAINS=1 is quicker; TRY=1 gives a shell on the lab's KVM host instead.
demo-cluster: cluster-lab
	@$(AS_ROOT) bin/lab/demo-cluster $(if $(DOMAINS),-domains $(DOMAINS)) $(if $(TRY),-shell)

# ONLY=loader,reaction,scale,idle,death,traffic chooses parts; ROUNDS=5 says how many turns.
bench: build
	@scripts/tools lab bench
	$(GO) build -o bin/lab/ ./internal/lab/bench
	@$(AS_ROOT) bin/lab/bench $(if $(ONLY),-only $(ONLY)) $(if $(ROUNDS),-rounds $(ROUNDS))

# ONLY=plan,apply chooses parts.
bench-cluster: cluster-lab
	$(GO) build -o bin/lab/ ./internal/lab/bench
	@$(AS_ROOT) bin/lab/bench -only $(or $(ONLY),plan$(comma)apply)

tools:
	@scripts/tools unit lab e2e kubernetes cluster upkeep

clean:
	rm -rf bin dist

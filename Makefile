# Needs cargo, make and a conda client (micromamba, mamba or conda).

CARGO ?= cargo

# For static, image, push and dist:
#   TARGET     the Rust target; this machine's by default. Another one needs its C compiler and linker
#   CA_BUNDLE  the image's CA certificates; Mozilla's by default
#   REGISTRY   HOST[:PORT][/PATH] to push to
#   TAG        the tag to push; the version by default
export CARGO

.PHONY: bench build chaos check demo deny dist doctest fuzz generate image karpenter lint model mutants push released soak static test test-node
# Each step uses every core by itself.
.NOTPARALLEL:

build:
	@command -v $(CARGO) >/dev/null || { echo "cargo is missing; install Rust 1.95 or later" >&2; exit 1; }
	$(CARGO) build --locked --workspace

# Into the user's cache, once.
karpenter:
	tests/karpenter/build.sh

# SCENARIO=bad-image and SCENARIO=refused-image run the others.
demo: build karpenter
	$(CARGO) run --locked --quiet --bin demo -- $(SCENARIO)

# Lint, and every test that needs no cluster.
check: lint doctest
	tests/run.sh --profile check $(ARGS)

# ARGS go to cargo-nextest: `gate::` runs the tests with that in their names.
test: build karpenter doctest released
	tests/run.sh $(ARGS)

# The last release's daemons, for the tests of an upgrade. Those are skipped without its commit.
released:
	if tests/released.sh >/dev/null 2>&1; then tests/released.sh --build; fi

# cargo-nextest does not run these.
doctest:
	$(CARGO) test --locked --workspace --doc --quiet

# The whole model check and the whole soak; `make test` has a little of each. ARGS=--help lists their options.
model soak:
	$(CARGO) run --locked --profile sim --package sim -- $@ $(ARGS)

# Not part of CI. ARGS go to cargo-mutants: `--file agent/rules/src/gate.rs`, say.
mutants:
	tests/mutants/promises.sh
	tests/mutants/rules.sh $(ARGS)

# Not part of CI: rollouts under every fault. ARGS=--help says how to pick seeds and faults.
chaos: build karpenter
	$(CARGO) run --locked --quiet --bin chaos -- $(ARGS)

# Opt-in, and not part of CI: the image on a real kernel, systemd and kubelet, in QEMU.
# BOOTC=path/to/bootc puts that real bootc in the guest, in place of the simulated one.
test-node: build image
	$(CARGO) run --locked --quiet --bin test-node

# Not part of CI. ARGS=--json ends with one line of JSON; ARGS=--help lists the rest.
bench: static
	$(CARGO) build --locked --profile harness --package bench
	@ulimit -n "$$(ulimit -Hn)"; out=$${CARGO_TARGET_DIR:-target}; \
	"$$out/harness/bench" --binaries "$$out/$${TARGET:-$$(uname -m)-unknown-linux-gnu}/release" $(ARGS)

# Not part of CI. FUZZ_TARGETS="record ref" picks targets, and FUZZ_SECONDS=180 is the time for each.
fuzz:
	tests/fuzz/run.sh

# go vet uses what Karpenter's build has compiled.
lint: karpenter
	$(CARGO) fmt --all --check
	tests/shellcheck.sh
	tests/karpenter/lint.sh
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) check --locked --workspace

# Rewrites the files that are made from others: the CRD, the manifests and the snapshots.
generate:
	REGENERATE=1 $(CARGO) test --locked --workspace the_shipped_

deny:
	prefix=$$(packaging/tool.sh cargo-deny=0.19.0) && "$$prefix/bin/cargo-deny" --locked check licenses bans sources

static:
	packaging/build.sh

# Writes the OCI archive target/image/bootc-rollout.tar.
image: static
	packaging/image.sh

# Said at once, not after the build.
ifneq ($(filter push,$(MAKECMDGOALS)),)
ifeq ($(REGISTRY),)
$(error say where to push: make push REGISTRY=HOST[:PORT][/PATH])
endif
endif

push: image
	packaging/push.sh

# Writes tarballs and SHA256SUMS to target/dist.
dist: static
	packaging/dist.sh

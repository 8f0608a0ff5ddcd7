# Needs cargo, make and a conda client (micromamba, mamba or conda).

CARGO ?= cargo
# An end-to-end test mostly waits, so more run at once than there are cores.
TEST_THREADS ?= 6

.PHONY: build demo generate lint test

build:
	@command -v $(CARGO) >/dev/null || { echo "cargo is missing; install Rust 1.95 or later" >&2; exit 1; }
	$(CARGO) build --locked --workspace

demo: build
	$(CARGO) run --locked --quiet --bin demo

test: build
	$(CARGO) test --locked --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS)

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) check --locked --workspace

# Rewrites the files under deploy/ that are made from others.
generate:
	REGENERATE=1 $(CARGO) test --locked --workspace the_shipped_

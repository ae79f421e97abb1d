# `deploy` needs the SAM CLI and Cargo Lambda, and `dist` needs Cargo Lambda. The rest need only Rust, Python and make:
# their other tools are installed, pinned, under .sandbox.

PYTHON_TOOLS := .sandbox/emulator/bin
BIN := $(or $(CARGO_TARGET_DIR),target)/debug

STACK ?= drover
ARCHITECTURE ?= x86_64
# More of the template's parameters, as `Name=value Name=value`.
PARAMETERS ?=

.PHONY: test demo sandbox bench lint build tools deploy dist docs

test: build
	cargo test --workspace

demo: build
	@$(BIN)/demo

sandbox: build
	@$(BIN)/sandbox

bench: build
	@$(BIN)/bench $(ONLY)

lint: tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- --deny warnings
	.sandbox/deny/bin/cargo-deny check licenses bans
	$(PYTHON_TOOLS)/ruff format --check
	$(PYTHON_TOOLS)/ruff check
	$(PYTHON_TOOLS)/mypy
	SAM_CLI_TELEMETRY=0 AWS_EC2_METADATA_DISABLED=true .sandbox/sam/bin/sam validate --lint --region us-east-1

deploy:
	sam build --parameter-overrides Architecture=$(ARCHITECTURE)
	sam deploy --stack-name $(STACK) --parameter-overrides Architecture=$(ARCHITECTURE) $(PARAMETERS)

dist:
	cargo lambda build --locked --release --target $(ARCHITECTURE:arm64=aarch64)-unknown-linux-gnu \
		--lambda-dir dist/functions $(addprefix --bin ,$(notdir $(wildcard functions/*)))
	cargo build --locked --release --bin drover
	$(MAKE) -C dist -f ../layers/helm/Makefile ARTIFACTS_DIR=layers/helm
	scripts/archive.sh $(BIN:debug=release)/drover dist $(ARCHITECTURE)

# Rewrites docs/spec.md from the schema.
docs:
	REWRITE_DOCS=1 cargo test --workspace --test cli the_spec_reference

# The sandbox runs the functions and the command line as programs, which `cargo test` alone would not build.
build: tools
	cargo build --workspace

tools:
	@python3 tests/sandbox/install.py

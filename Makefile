# Everything here needs only Rust, Python and make. Other tools are installed, pinned, under .sandbox.

PYTHON_TOOLS := .sandbox/emulator/bin
BIN := $(or $(CARGO_TARGET_DIR),target)/debug

.PHONY: test demo sandbox bench lint build tools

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
	$(PYTHON_TOOLS)/ruff format --check
	$(PYTHON_TOOLS)/ruff check
	$(PYTHON_TOOLS)/mypy
	SAM_CLI_TELEMETRY=0 AWS_EC2_METADATA_DISABLED=true .sandbox/sam/bin/sam validate --lint --region us-east-1

# The sandbox runs the functions and the command line as programs, which `cargo test` alone would not build.
build: tools
	cargo build --workspace

tools:
	@python3 tests/sandbox/install.py

PYTHON ?= python3
PORT ?= 8080
BIN := .venv/bin
# Most of what is installed is never imported, so modules are compiled on first use, and kept.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
PIP := $(BIN)/python $(INSTALL)
unexport PYTHONDONTWRITEBYTECODE

# The CDK CLI, as package.json pins it. cdk.json runs `python3`, so .venv comes first on the path.
CDK := PATH="$(CURDIR)/$(BIN):$$PATH" JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION=20 .tools/cdk/node_modules/.bin/cdk

.PHONY: node synth bootstrap deploy key destroy run check test test-lambda-python upgrade-test soak bench lint format lock clean

run: .venv/.runtime
	$(BIN)/onbeat serve --demo --port $(PORT)

# What to run before each commit: lint, and every test that needs no emulator, CDK or browser.
check: lint
	$(BIN)/pytest --quick -q -rfE -n 3 --dist loadgroup $(ARGS)

# One worker takes the emulated stack's tests, which mostly wait for real timers. The others take the rest meanwhile.
test: .tools/cdk/.installed .venv/.dev .tools/ministack/.installed
	$(BIN)/pytest -rfEs -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

# The handlers' tests again, on the Python that the stack deploys. It is this machine's, or else conda-forge's.
LAMBDA_PYTHON := 3.14
FIND_LAMBDA_PYTHON := PATH="$(CURDIR)/.tools/python$(LAMBDA_PYTHON)/bin:$$PATH" \
	$(BIN)/uv python find --system --no-project --no-python-downloads $(LAMBDA_PYTHON) 2>/dev/null
test-lambda-python: .venv/.dev .tools/ministack/.installed
	@$(FIND_LAMBDA_PYTHON) >/dev/null || ! command -v micromamba >/dev/null \
		|| micromamba create -qy -p "$(CURDIR)/.tools/python$(LAMBDA_PYTHON)" --override-channels -c conda-forge python=$(LAMBDA_PYTHON) || true
	@if python=$$($(FIND_LAMBDA_PYTHON)); then \
		$(BIN)/uv venv --quiet --clear --python "$$python" .tools/lambda \
		&& $(BIN)/uv pip install --quiet --python .tools/lambda -c requirements/dev.txt -e '.[otel]' \
			hypothesis 'moto[dynamodb,events,s3,ssm]' pytest pytest-timeout pytest-xdist \
		&& .tools/lambda/bin/pytest -rfEs -n 2 tests/handlers $(ARGS); \
	else \
		echo "NOT TESTED on Python $(LAMBDA_PYTHON), which the stack deploys: this machine has no python$(LAMBDA_PYTHON)," \
			"and no micromamba that could install it from conda-forge. Install either, and run \`make $@\`." >&2; \
	fi

# Updates a stack of the first release to this code on the emulator, and moves a data folder of that release to a stack
# and back, while their tasks fire. It is too long for CI.
upgrade-test: .tools/cdk/.installed .venv/.dev .tools/ministack/.installed
	$(BIN)/pytest -s -rfE $(addprefix tests/system/upgrade/,from_first_release.py moving.py) $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.simulation.soak --seeds 10000 --jobs 2 $(ARGS)

bench: .venv/.dev .tools/bench/.installed .tools/restate/.installed
	$(BIN)/python -m benchmarks.peers $(ARGS)

synth: ARGS ?= --quiet
synth bootstrap destroy: .tools/cdk/.installed .venv/.dev
	$(CDK) $@ $(ARGS)

STACK_NAME = import json; print(json.load(open("cdk.json"))["context"].get("onbeat", {}).get("stack_name", "Onbeat"))
deploy: .tools/cdk/.installed .venv/.dev
	$(CDK) $@ $(ARGS)
	@echo "To prove that it works on your account, run: $(BIN)/onbeat doctor --stack $$($(BIN)/python -c '$(STACK_NAME)')"

key: .venv/.dev
	@$(BIN)/python -m onbeat.cdk.platform_key $(ARGS)

lint: .venv/.dev .tools/cdk/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	.tools/cdk/node_modules/.bin/tsc -p .

format: .venv/.dev
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

# Rewrites the pinned lists from pyproject.toml. `make lock ARGS=--upgrade` moves them to the newest releases.
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate $(ARGS)
lock: .venv/.dev
	$(COMPILE) pyproject.toml --all-extras --group dev -o requirements/dev.txt
	$(COMPILE) pyproject.toml -c requirements/dev.txt -o requirements/runtime.txt
	$(COMPILE) pyproject.toml -c requirements/dev.txt --excludes requirements/not-in-lambda.txt -o infra/onbeat/cdk/lambda-requirements.txt
	$(COMPILE) pyproject.toml --extra rescan -c requirements/dev.txt --excludes requirements/not-in-lambda.txt -o infra/onbeat/cdk/rescan-requirements.txt
	$(COMPILE) pyproject.toml --extra otel -c requirements/dev.txt --excludes requirements/not-in-lambda.txt -o infra/onbeat/cdk/otel-requirements.txt
	$(COMPILE) requirements/ministack.in -o requirements/ministack.txt
	$(COMPILE) requirements/bench.in -o requirements/bench.txt

clean:
	rm -rf .venv .tools cdk.out dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Onbeat needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime .venv/.dev: .venv/.%: requirements/%.txt pyproject.toml | $(BIN)/python
	@echo "Installing requirements/$*.txt into .venv" >&2
	@$(PIP) -r $<
	@$(PIP) --no-deps -e .
	@touch $@

# The AWS emulator pins its own botocore, and the benchmark's peers their own libraries, so neither shares .venv.
.tools/ministack/.installed .tools/bench/.installed: .tools/%/.installed: requirements/%.txt | $(BIN)/python
	@echo "Installing $< into $(@D)"
	@$(BIN)/python -m venv --clear $(@D)
	@$(@D)/bin/python $(INSTALL) -r $<
	@touch $@

node:
	@command -v node >/dev/null && command -v npm >/dev/null \
		|| { echo "The AWS CDK needs Node.js 20 or later, with npm, and they are not on the PATH. Install them and try again." >&2; exit 1; }

.tools/cdk/.installed: package.json package-lock.json | node
	@echo "Installing the CDK CLI, TypeScript and axe into $(@D)"
	@mkdir -p $(@D) && cp $^ $(@D)
	@npm ci --prefix $(@D) --silent --no-audit --no-fund --ignore-scripts
	@touch $@

# Only `make bench` needs Restate. Install scripts stay off, since one of its dependencies has one that reports usage.
.tools/restate/.installed: benchmarks/peers/node/package.json benchmarks/peers/node/package-lock.json
	@echo "Installing Restate into $(@D)"
	@mkdir -p $(@D) && cp $^ $(@D)
	@cd $(@D) && npm ci --silent --no-audit --no-fund --ignore-scripts
	@touch $@

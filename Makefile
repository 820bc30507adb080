PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt
PIN := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
# Airflow's pins would bind the product, so it has environments of its own.
define install_airflow
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(1)
	$(BIN)/uv pip install --quiet --python $(1) --constraint tests/airflow/constraints-$(2).txt \
		--override tests/airflow/overrides.txt --editable '.[all,airflow]' --requirement tests/airflow/requirements.txt
endef

# The tests start many processes, and without cached bytecode each start takes several times as long.
export PYTHONDONTWRITEBYTECODE =

.PHONY: airflow test-airflow test-airflow-2 test-celery install-airflow install-airflow-2
.PHONY: demo bench test test-minio test-mysql test-packaging quick soak lint install services stop-services constraints

# Copy a sample shop to DuckDB. Needs no server.
demo: | $(BIN)/uv
	$(INSTALL) --editable .
	$(BIN)/tableferry demo

# Install everything, start the servers and run every check.
test: install
	$(BIN)/python -m tests.services start > /dev/null
	$(MAKE) --no-print-directory lint
	$(BIN)/pytest -n 3
	$(MAKE) --no-print-directory --jobs 2 --output-sync test-airflow test-mysql

# The tests that use MariaDB, on MySQL itself. For the older release: make test-mysql MYSQL=8.0
MYSQL ?= 9.6
test-mysql: install install-airflow
	variables=$$($(BIN)/python -m tests.services start mysqld-$(MYSQL) mysqld-$(MYSQL)-binlog) && eval "$$variables" \
		&& $(BIN)/pytest -n 2 -m mysql && .venv-airflow/bin/pytest tests/airflow -m mysql

# The S3 tests on MinIO. It lists no unfinished uploads by a prefix, and ignores If-Match where there is no object.
NOT_ON_MINIO := no_object_and_no_upload or loses_to_any_other_write or only_after_a_quiet_day
test-minio: install
	variables=$$($(BIN)/python -m tests.services start minio) && eval "$$variables" \
		&& $(BIN)/pytest -n 2 tests/test_s3.py tests/targets/test_s3.py tests/targets/conformance \
			-k "(test_s3 or S3Parquet) and not ($(NOT_ON_MINIO))"

# The headline cases. For others: make bench ARGS="shapes --runs 1". See benchmarks/README.md.
bench: install
	$(BIN)/python -m benchmarks run $(ARGS)

# Installs on every supported Python, and runs some tests on the oldest dependencies that pyproject.toml allows.
test-packaging: install
	$(BIN)/pytest tests/packaging/test_wheel.py tests/packaging/matrix.py

# A local Airflow with the example DAGs and their connections.
PORT ?= 8080
airflow: install-airflow
	.venv-airflow/bin/python -m tests.airflow --port $(PORT)

# The provider on Airflow 3. Its types are checked here, where Airflow is installed.
test-airflow: install-airflow
	.venv-airflow/bin/mypy --cache-dir .mypy_cache/airflow $$(find src/tableferry/airflow -name '*.py')
	.venv-airflow/bin/pytest tests/airflow

test-airflow-2: install-airflow-2
	.venv-airflow2/bin/pytest tests/airflow

# Two Celery workers, one of which is killed.
test-celery: install-airflow
	.venv-airflow/bin/pytest tests/airflow/celery_check.py

install-airflow: | $(BIN)/uv
	$(call install_airflow,.venv-airflow,3)

install-airflow-2: | $(BIN)/uv
	$(call install_airflow,.venv-airflow2,2)

quick:
	$(BIN)/pytest -n 2 -m "not slow"

# RUNS real faults at random moments, a fault at every step, the memory tests at full size, and damaged SQLite files.
# With RUNS under 500, only that share of the steps. Then ROUNDS times as many of the model's scripts as `make test` plays.
RUNS ?= 500
ROUNDS ?= 20
SEED ?= 8
SOAK := $(BIN)/pytest -n 2 --dist worksteal --timeout 3600
soak: | $(BIN)/pytest
	TABLEFERRY_SOAK_RUNS=$(RUNS) TABLEFERRY_SOAK_SEED=$(SEED) $(SOAK) tests/faults tests/sources/sqlite/test_damage.py \
		tests/chinook
	TABLEFERRY_SOAK_ROUNDS=$(ROUNDS) TABLEFERRY_SOAK_SEED=$(SEED) $(SOAK) tests/model tests/sources/mysql/binlog/test_stream.py

lint:
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

install: | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group dev

# For `eval "$(make -s services)"`: nothing but the export lines may reach stdout.
services: | $(BIN)/pytest
	@$(BIN)/python -m tests.services start

stop-services: | $(BIN)/pytest
	@$(BIN)/python -m tests.services stop

# Pin what the requirements have gained, and keep the other pins. UPGRADE=--upgrade moves them all.
constraints: | $(BIN)/uv
	$(PIN) $(UPGRADE) pyproject.toml --extra all --group dev --output-file constraints.txt
	$(PIN) $(UPGRADE) tests/services/requirements.txt --output-file tests/services/constraints.txt
	$(PIN) $(UPGRADE) tests/dbt/requirements.txt --output-file tests/dbt/constraints.txt
	$(PIN) $(UPGRADE) tests/readers/requirements.txt --output-file tests/readers/constraints.txt
	$(PIN) $(UPGRADE) benchmarks/requirements.txt --output-file benchmarks/constraints.txt
	for major in 2 3; do echo "apache-airflow==$$major.*" | $(PIN) $(UPGRADE) - pyproject.toml --extra all --extra airflow \
		tests/airflow/requirements.txt --override tests/airflow/overrides.txt \
		--output-file tests/airflow/constraints-$$major.txt || exit; done

$(BIN)/uv:
	$(PYTHON) -m venv .venv >&2
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv >&2

$(BIN)/pytest:
	$(MAKE) --no-print-directory install >&2

VERSION := $(file < .python-version)
PYTHON ?= python$(VERSION)
JOBS ?= 2
BIN := .venv/bin
# FBGEMM's CUDA build cannot be imported without an NVIDIA driver.
FBGEMM ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo fbgemm-gpu || echo fbgemm-gpu-cpu)
INSTALLED := .venv/.installed-$(FBGEMM)
OLDEST_SPARK := .venv/oldest-pyspark

export UV_PYTHON_DOWNLOADS := never

.PHONY: install java demo test test-all lint lock

install: $(INSTALLED) java

$(INSTALLED): requirements.lock pyproject.toml .python-version
	@$(PYTHON) --version | grep -q ' $(VERSION)\.' || { echo 'Ray and FBGEMM need Python $(VERSION). Install it, or name it: make PYTHON=...'; false; }
	test -x $(BIN)/uv -a -d .venv/lib/python$(VERSION) || { $(PYTHON) -m venv --clear .venv && $(BIN)/pip install --quiet $$(grep '^uv==' requirements.lock); }
	sed 's/^fbgemm-gpu==/$(FBGEMM)==/' requirements.lock > .venv/requirements.txt
	echo '--editable .' >> .venv/requirements.txt
	$(BIN)/uv pip sync --quiet --compile-bytecode --python $(BIN)/python .venv/requirements.txt
	rm -f .venv/.installed-*
	touch $@

java: $(INSTALLED)
	@$(BIN)/python -m spark_jobs.java

demo: install
	$(BIN)/sdnet synth --reviews 20000 --out demo/reviews.json.gz --overwrite
	$(BIN)/sdnet run demo/reviews.json.gz --out demo/out --workers 2 --overwrite

# The oldest PySpark that SDNet supports, for a few end-to-end tests. It shares the environment's other packages.
$(OLDEST_SPARK): | $(INSTALLED)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --target $@.partial 'pyspark==4.0.*'
	mv $@.partial $@

test: SELECTION := -m 'not slow'
test-all: $(OLDEST_SPARK)
test test-all: install
	$(BIN)/python -m pytest -n $(JOBS) --dist loadgroup --no-loadscope-reorder $(SELECTION)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version $(VERSION) --upgrade \
		--no-annotate --custom-compile-command 'make lock' --output-file requirements.lock

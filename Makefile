PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo lab test quick check export docs reference bench results

demo: $(READY)
	$(BIN)/star-reid demo

lab: $(READY)
	$(BIN)/jupyter lab --config=jupyter_lab_config.json nbs/index.ipynb

# Idle BLAS and OpenMP threads sleep at once, or their spinning would take the other worker's core.
test: $(READY)
	OPENBLAS_THREAD_TIMEOUT=4 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2 --dist worksteal

quick: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m quick

# Style, types, and that star_reid/ is the export of nbs/. The export is made afresh in a copy,
# because a deleted notebook leaves its module behind.
check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R nbs pyproject.toml "$$copy" && \
	  (cd "$$copy" && "$(CURDIR)/$(BIN)/nbdev-export") && \
	  diff -r -x __pycache__ -x weights -x py.typed "$$copy/star_reid" star_reid

export: $(READY)
	$(BIN)/ruff format -q nbs
	$(BIN)/nbdev-export

# In the site, nbs/ is the root and docs/ lies inside it. So a link to docs/ loses one "../", and a link to nbs/
# loses "nbs/". A broken link fails the build.
docs: $(READY)
	@command -v quarto >/dev/null || { echo "make docs needs Quarto on PATH: see quarto.org"; exit 1; }
	rm -rf _proc _docs
	$(BIN)/nbdev-proc-nbs
	cp -R docs _proc/docs
	find _proc \( -name '*.ipynb' -o -name '*.md' \) -exec \
	  perl -pi -e 's{\]\(\.\./((?:\.\./)*docs/)}{]($$1}g; s{\]\(((?:\.\./)+)nbs/}{]($$1}g' {} +
	PATH="$(CURDIR)/$(BIN):$$PATH" quarto render _proc --no-execute
	mv _proc/_docs _docs
	$(BIN)/python tests/check_site.py _docs

reference: $(READY)
	$(BIN)/python tests/reference.py

bench: $(READY)
	$(BIN)/star-reid bench

results: $(READY)
	$(BIN)/star-reid results --out docs/evidence/results.md
	$(BIN)/star-reid results --defaults --out docs/evidence/defaults.md

$(READY): settings.ini constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev,dask]"
	touch $@

# The Python package's type check.

.PHONY: lint-types

lint-python: lint-types

lint-types: $(VENV)/ready
	$Q$(VENV)/bin/mypy --strict --cache-dir $(BUILD)/mypy client-lib/python deploy

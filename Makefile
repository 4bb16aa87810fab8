# Each target first installs what it lacks. Underneath is plain CMake: see CMakePresets.json.
.PHONY: demo test lint

# Builds, then checks and benchmarks a few real layers on the best device. Needs no Python.
demo:
	@scripts/demo.sh

# Runs the C++ tests, then installs the Python package into .env and runs its tests.
test:
	@scripts/test.sh

# Runs the formatters and linters, after `make test`.
lint:
	@scripts/lint.sh

# Each target first installs what it lacks. Underneath is plain CMake: see CMakePresets.json.
.PHONY: demo test lint test-aarch64 test-packages test-pytorch fuzz

# Builds, then checks and benchmarks a few real layers on the best device. Needs no Python.
demo:
	@scripts/demo.sh

# Runs the C++ tests, then installs the Python package into .env and runs its tests.
test:
	@scripts/test.sh

# Runs the formatters and linters, after `make test`.
lint:
	@scripts/lint.sh

# Cross-builds the CPU engine for aarch64, and runs its tests under qemu.
test-aarch64:
	@scripts/aarch64.sh

# Installs a wheel, an sdist and a git URL into new environments, and runs the examples there.
test-packages:
	@scripts/packages.sh

# Runs PyTorch's tests on the oldest release that is supported and on the newest, after `make test`.
test-pytorch:
	@scripts/pytorch.sh

# Runs each libFuzzer target for ten minutes.
fuzz:
	@scripts/fuzz.sh

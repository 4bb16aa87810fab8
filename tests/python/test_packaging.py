"""What `cmake --install` gives, used from outside the checkout."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import sailfin
from support import output_of, run_python

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "test"
PROGRAMS = {"C": ("pool.c", "6 8 14 16\n"), "CXX": ("residual_block.cpp", "y sums to 1257.3\n")}
COMPILERS = [("C", "gcc"), ("CXX", "g++"), ("C", "clang-19"), ("CXX", "clang++-19")]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not BUILD.exists():
        pytest.skip("the preset `test` has not been built")
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--strip", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.rglob("libsailfin.so"))


@pytest.mark.parametrize(("language", "compiler"), COMPILERS)
def test_find_package(prefix, tmp_path, language, compiler):
    source, expected = PROGRAMS[language]
    settings = {
        "LANGUAGE": language,
        "PROGRAM": shutil.copy(ROOT / "examples" / source, tmp_path),
        "CMAKE_PREFIX_PATH": prefix,
        f"CMAKE_{language}_COMPILER": program(compiler),
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    output_of("cmake", "-GNinja", "-S", ROOT / "tests" / "consumer", "-B", tmp_path, *flags)
    output_of("cmake", "--build", tmp_path)
    assert output_of(tmp_path / "program").endswith(expected)


def test_pkg_config(library, tmp_path):
    folder = str(library.parent)
    query = program("pkg-config"), "--cflags", "--libs", "sailfin"
    flags = output_of(*query, PKG_CONFIG_PATH=f"{folder}/pkgconfig").split()
    source, expected = PROGRAMS["C"]
    output_of("cc", ROOT / "examples" / source, *flags, "-o", tmp_path / "program")
    assert output_of(tmp_path / "program", LD_LIBRARY_PATH=folder) == expected


def test_the_installed_command_finds_its_library(prefix):
    assert "Highway" in output_of(prefix / "bin" / "sailfin", "info")


def test_the_installed_command_finds_the_dropin(prefix):
    code = "import ctypes; print(ctypes.CDLL('libcudnn.so.9').cudnnGetVersion())"
    command = prefix / "bin" / "sailfin", "run", sys.executable, "-c", code
    assert output_of(*command, SAILFIN_CUDNN="absent") == "91900\n"
    assert not list(prefix.glob("lib*/libcudnn*"))


def test_the_python_package_loads_nothing_from_the_current_folder():
    package = Path(sailfin.__file__).parent
    for binary in [package / "sailfin", *package.rglob("libsailfin*"), *package.glob("_core*.so")]:
        dynamic = output_of("readelf", "--dynamic", binary, LC_ALL="C")
        (path,) = re.findall(r"Library r(?:un)?path: \[(.*)\]", dynamic)
        assert all(folder.startswith(("$ORIGIN", "/")) for folder in path.split(":")), binary


def test_sailfin_may_be_imported_before_pytorch():
    assert run_python("-c", "import sailfin.torch; print('imported')").stdout == "imported\n"


def test_the_library_is_small_versioned_and_links_no_gpu_software(library):
    assert library.stat().st_size <= 10_000_000
    dynamic = output_of("readelf", "--dynamic", library, LC_ALL="C")
    assert "soname: [libsailfin.so.0]" in dynamic
    needed = set(re.findall(r"Shared library: \[lib(.*)\.so", dynamic))
    assert "c" in needed
    assert needed <= {"c", "m", "dl", "pthread", "stdc++", "gcc_s", "hwy"}


def test_symbols_and_constants_are_the_recorded_ones(prefix, library, tmp_path):
    """Add what is new to the record. A line of it never changes."""
    exported = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    header = (prefix / "include" / "sailfin" / "sailfin.h").read_text()
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    assert set(exported) == set(re.findall(r"\b(sailfin_\w+)\(", code))

    names = re.findall(r"\bSAILFIN_(?!VERSION_)(\w+) (?:= )?\d", code)
    prints = "".join(f'printf("SAILFIN_{name} %d\\n", SAILFIN_{name});' for name in names)
    (tmp_path / "main.c").write_text(f"{header}\n#include <stdio.h>\nint main(void) {{{prints}}}")
    output_of(os.environ.get("CC", "cc"), tmp_path / "main.c", "-o", tmp_path / "main")
    found = [*sorted(exported), *output_of(tmp_path / "main").splitlines()]
    assert found == (ROOT / "tests" / "data" / "abi.txt").read_text().splitlines()

"""How programs come to load the drop-in, what it exports, and whose library it finds."""

import os
import re
import shutil
from pathlib import Path

import pytest

from dropin_support import COMMAND, FOLDER, TOOLKIT, build, nvidias_path, twin_in
from support import output_of, run

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "dropin"
ROCM = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
ON_CPU = {"SAILFIN_DROPIN_DEVICE": "cpu"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two libraries that play NVIDIA's, of versions 91000 and 92000."""
    if not FOLDER.exists():
        pytest.skip("the drop-in was not built")
    folder = tmp_path_factory.mktemp("loading")
    for version in (91000, 92000):
        twin_in(folder / str(version), f"-DVERSION={version}")
    build("client.c", folder / "opens")
    return folder


def started(*command, **environment):
    return output_of(COMMAND, "run", "--", *command, **environment).split()


@pytest.mark.parametrize("tags", ["--disable-new-dtags", "--enable-new-dtags"])
def test_a_linked_program_gets_the_dropin_and_that_gets_the_programs_own(folder, tmp_path, tags):
    """With RPATH, as PyTorch has, and with RUNPATH."""
    theirs = folder / "91000"
    flags = "-DLINKED", theirs / "libcudnn.so.9", f"-Wl,{tags},-rpath,{theirs}"
    program = build("client.c", tmp_path / "linked", *flags)
    assert output_of(program).split() == ["bypassed", "91000", "0"]
    assert started(program) == ["sailfin", "91000", "0"]


@pytest.mark.parametrize("name", ["libcudnn.so.9", "libcudnn.so"])
def test_either_name_is_the_dropin(folder, name):
    assert started(folder / "opens", name, LD_LIBRARY_PATH=str(folder / "92000")) == [
        "sailfin",
        "92000",
        "0",
    ]
    assert started(folder / "opens", name, **ON_CPU) == ["sailfin", "91900", "0"]


def test_a_file_that_was_opened_by_its_path_is_the_one_behind_the_name(folder):
    """As JAX opens its wheel's."""
    names = folder / "91000/libcudnn.so.9", "libcudnn.so.9"
    found = started(folder / "opens", *names, LD_LIBRARY_PATH=str(folder / "92000"))
    assert found == ["sailfin", "91000", "0"]


def test_one_dropin_never_forwards_to_another(folder, tmp_path):
    other = shutil.copytree(FOLDER, tmp_path / "other")
    path = f"{other}:{folder / '92000'}"
    names = other / "libcudnn.so.9", "libcudnn.so.9"
    assert started(folder / "opens", *names, LD_LIBRARY_PATH=path) == ["sailfin", "92000", "0"]
    named = {"SAILFIN_CUDNN": str(other / "libcudnn.so.9")}
    assert started(folder / "opens", "libcudnn.so.9", **named, **ON_CPU) == [
        "sailfin",
        "91900",
        "0",
    ]


def test_a_package_in_a_folder_with_a_space(folder, tmp_path):
    package = tmp_path / "my packages"
    shutil.copytree(
        FOLDER.parent, package, ignore=shutil.ignore_patterns("*.py", "_core*", "*onnx*")
    )
    done = run(package / "sailfin", "run", folder / "opens", "libcudnn.so.9", **ON_CPU)
    assert (done.stdout, done.stderr) == ("sailfin 91900 0\n", "")


def test_sailfins_own_peer_is_never_the_dropin():
    alone = re.search(r"cuDNN.*", output_of(COMMAND, "info"))[0]
    assert re.search(r"cuDNN.*", output_of(COMMAND, "run", COMMAND, "info"))[0] == alone
    named = output_of(COMMAND, "info", SAILFIN_CUDNN=str(FOLDER / "libcudnn.so.9"))
    assert "is sailfin's drop-in" in named


def test_with_no_gpu_a_handle_is_not_initialized(folder):
    """As rcudnn finds out."""
    found = started(
        folder / "opens", "libcudnn.so.9", SAILFIN_CUDNN="absent", CUDA_VISIBLE_DEVICES=""
    )
    assert found == ["sailfin", "91900", "1001"]


def test_a_preloaded_dropin_brings_no_other_library():
    """The system's C++ library, loaded first, would break a conda environment."""
    for name in ("libcudnn.so.9", "libMIOpen.so.1"):
        dynamic = output_of("readelf", "--dynamic", FOLDER / name, LC_ALL="C")
        assert f"soname: [{name}]" in dynamic
        assert set(re.findall(r"Shared library: \[lib(.*)\.so", dynamic)) <= {"c", "dl", "pthread"}


def exports(library):
    listed = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library)
    return {each for each in listed.split() if each.startswith(("cudnn", "miopen"))}


def test_every_function_of_nvidias_is_exported_under_its_version():
    assert exports(nvidias_path()) <= exports(FOLDER / "libcudnn.so.9")


@pytest.mark.parametrize(
    ("api", "library"), [("cudnn", "libcudnn.so.9"), ("miopen", "libMIOpen.so.1")]
)
def test_whatever_is_implemented_is_exported(api, library):
    code = "".join(each.read_text() for each in (SOURCES / api).glob("*.cpp"))
    implemented = set(re.findall(r"SAILFIN_IMPLEMENT\(\s*(\w+)", code))
    assert len(implemented) > 60
    assert implemented <= {each.split("@")[0] for each in exports(FOLDER / library)}


CHECKS = """
#include <%s>
#include <type_traits>
/// Opaque pointers and enums are spelt otherwise, and a body that throws returns no status.
template <class T>
constexpr int form = sizeof(T) + 100 * std::is_pointer_v<T> + 200 * std::is_floating_point_v<T>;
template <class R, class... A, class S, class... B>
constexpr bool alike(R (*)(A...), S (*)(B...)) {
  if constexpr (sizeof...(A) != sizeof...(B)) return false;
  else return ((form<A> == form<B>) && ...) && (std::is_void_v<R> || std::is_same_v<R, S>);
}
#define SAILFIN_IMPLEMENT(name, role, ...) \\
  [] { static_assert(alike(__VA_ARGS__, ::name), #name); return Implemented{}; }()
"""


@pytest.mark.parametrize("api", ["cudnn", "miopen"])
def test_declarations_are_the_vendors(api, tmp_path):
    header, include, constants = {
        "cudnn": ("cudnn.h", TOOLKIT / "include", "constants.hpp"),
        "miopen": ("miopen/miopen.h", ROCM / "include", "descriptors.hpp"),
    }[api]
    if not (include / header).exists():
        pytest.skip(f"{header} is not installed")
    lines = [CHECKS % header]
    # Newer than the header may be.
    lines += ["int cudnnGetExecutionPlanWorkspaceSize_(void*, void*, void*, size_t*);"]
    lines += ["#define cudnnGetExecutionPlanWorkspaceSize cudnnGetExecutionPlanWorkspaceSize_"]
    lines += [
        f'#include "{each}"'
        for each in sorted((SOURCES / api).glob("*.cpp"))
        if "SAILFIN_IMPLEMENT" in each.read_text()
    ]
    lines += [f"using namespace sailfin::dropin::{api};"]
    enums = re.findall(
        r"// (\w+)\nenum class (\w+) : int \{(.*?)\}",
        (SOURCES / api / constants).read_text(),
        re.DOTALL,
    )
    assert len(enums) == (SOURCES / api / constants).read_text().count("enum class")
    for prefix, enum, body in enums:
        for name in re.findall(r"(\w+) =", body):
            theirs = name.upper().rstrip("_") if api == "cudnn" else name.title().replace("_", "")
            lines += [f"static_assert(int({enum}::{name}) == {prefix}{theirs});"]
    theirs = "cudnnConvolutionFwdAlgoPerf_t" if api == "cudnn" else "miopenConvAlgoPerf_t"
    lines += [f"static_assert(sizeof(Performance) == sizeof({theirs}));"]
    lines += [
        f"static_assert(offsetof(Performance, workspace_bytes) == offsetof({theirs}, memory));"
    ]
    (tmp_path / "checks.cpp").write_text("\n".join(lines))
    paths = (f"-I{each}" for each in (SOURCES, ROOT / "src", ROOT / "include", include))
    output_of(
        "c++",
        "-std=c++20",
        "-fsyntax-only",
        "-w",
        "-D__HIP_PLATFORM_AMD__",
        "-DMIOPEN_BETA_API",
        *paths,
        tmp_path / "checks.cpp",
    )


def test_a_c_program_runs_with_nvidias_library_absent(device, tmp_path):
    if not (TOOLKIT / "include/cudnn.h").exists():
        pytest.skip("cudnn.h is not installed")
    runtime = [f"-L{TOOLKIT}/{each}" for each in ("lib", "lib64")] + [
        "-l:libcudart_static.a",
        "-lstdc++",
    ]
    flags = ["-DHOST_MEMORY"] if device == "cpu" else runtime
    source, program = ROOT / "examples/cudnn_program.c", tmp_path / "program"
    output_of(
        "cc",
        source,
        f"-I{TOOLKIT}/include",
        f"-L{FOLDER}",
        "-lcudnn",
        *flags,
        f"-Wl,-rpath,{FOLDER}",
        "-o",
        program,
    )
    assert (
        output_of(program, SAILFIN_CUDNN="absent", SAILFIN_DROPIN_DEVICE=device) == "45 54 81 90\n"
    )

"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
import torch

import sailfin
from support import output_of, run_python

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What the samples take for granted.
CPP = """
#include <sailfin/sailfin.hpp>
namespace sf = sailfin;

int main() {
  const sf::Handle cpu;
  const sf::Handle handle{sf::devices().back()};
  std::vector<sf::Buffer> buffers;
  const auto memory = [&](const auto& on) { return buffers.emplace_back(on, 256 << 20).data(); };
  void *x = memory(handle), *y = memory(handle), *w = memory(handle), *saved = memory(handle);
  void *dx = memory(handle), *dy = memory(handle), *dw = memory(handle), *host_w = memory(cpu);
  void *x_data = x, *y_data = y, *w_data = w;
  const sf::Workspace workspace{memory(handle), 256 << 20};
  const sf::Stream stream = nullptr;
  const auto x_desc = sf::TensorDesc::channels_last(sf::DType::f32, {2, 16, 12, 12});
  const auto w_desc = sf::TensorDesc::channels_last(sf::DType::f32, {16, 16, 3, 3});
"""
PYTHON = """
import numpy as np, onnxruntime, torch, sailfin
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.MaxPool2d(2))
x = torch.randn(2, 3, 8, 8)
images = x.numpy()
dy = np.ones((8, 64, 112, 112), np.float32)
"""


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    pages = [page for page in PAGES if samples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pages_with("cpp")
def test_cpp_samples(page, tmp_path):
    """Each is in the scope of those before it."""
    blocks = samples(page, "cpp")
    source = tmp_path / "samples.cpp"
    source.write_text(CPP + "".join("{\n" + block for block in blocks) + "}" * (len(blocks) + 1))
    library = next(Path(sailfin.__file__).parent.glob("libsailfin.so.*"))
    flags = "-std=c++20", f"-I{ROOT}/include", f"-Wl,-rpath,{library.parent}"
    output_of("c++", source, library, *flags, "-o", tmp_path / "samples")
    output_of(tmp_path / "samples")


@pages_with("python")
def test_python_samples(page, tmp_path):
    code = "\n".join(samples(page, "python"))
    prelude = PYTHON
    if "onnxruntime" in code:
        support = pytest.importorskip("onnx_support")
        pooling = support.node("GlobalAveragePool", "x")
        model = support.model_of([pooling], {"x": support.randn(2, 3, 8, 8)}, "y")
        (tmp_path / "resnet50.onnx").write_bytes(model)
    else:
        prelude = prelude.replace("onnxruntime, ", "")
    if not torch.cuda.is_available():
        code = re.sub('"cuda"|"gpu"', '"cpu"', code).replace(", vendor)", ")")
    (tmp_path / "samples.py").write_text(prelude + code)
    run_python("-c", f"import os, runpy; os.chdir({str(tmp_path)!r}); runpy.run_path('samples.py')")


def test_the_json_sample_is_a_graph():
    (text,) = samples(ROOT / "docs" / "graphs.md", "json")
    assert sailfin.Graph.from_json(text).outputs()[0].shape == (8, 16, 16, 16)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)

"""Names stay text wherever they are written."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from sailfin import Graph
from support import refused, run_python

NAMES = ['a "b"', "two\nlines\r", "../a/b\\", "é 🐟", '"]; x -> y; //', "&lt; <b>", r"\N {} %s"]


def named(name):
    graph = Graph()
    graph.output(graph.pool(graph.input(name, shape=(1, 1, 4)), "max", 2))
    document = json.loads(graph.to_json())
    document["operations"][0]["attributes"]["name"] = name
    return Graph.from_json(json.dumps(document))


def as_shown(name):
    return json.dumps(name, ensure_ascii=False)


@pytest.mark.parametrize("name", NAMES)
def test_json_keeps_a_name(name):
    document = json.loads(named(name).to_json())
    assert document["tensors"][0]["name"] == document["operations"][0]["attributes"]["name"] == name


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize("name", NAMES)
def test_graphviz_shows_a_name(name):
    drawing = named(name).graphviz().encode()
    image = ElementTree.fromstring(subprocess.check_output(["dot", "-Tsvg"], input=drawing))
    labels = [node.findtext("{*}text") for node in image.findall(".//{*}g[@class='node']")]
    assert sorted(as_shown(name) in label for label in labels) == [False, True, True]


def test_a_name_breaks_no_line_of_the_log():
    graphs = [named(name).to_json() for name in NAMES]
    build = "import sys, sailfin; [sailfin.Graph.from_json(text).build() for text in sys.argv[1:]]"
    lines = run_python("-c", build, *graphs, SAILFIN_LOG="graphs").stderr.splitlines()
    for name, graph, kernel in zip(NAMES, lines[::2], lines[1::2], strict=True):
        assert json.loads(graph)["tensors"][0]["name"] == name
        assert kernel.startswith(f"sailfin: pooling_forward name={as_shown(name)}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"\xff\xed\xa0\x80', "ill-formed UTF-8"),
        ('{"a\\nb": 1, "a\\nb": 2}', r'"a\\nb" is given twice'),
        ('{"format": "a' + "é" * 3000 + '"}', r'format is "aé+\??$'),
        ('{"format": "' + "é" * 3000 + '"}', r'format is "é+\??$'),
    ],
    ids=["bad bytes", "a line end", "cut short", "cut one byte later"],
)
def test_a_message_that_quotes_the_input_is_text(text, message):
    with refused(message):
        Graph.from_json(text)

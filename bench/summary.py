"""Prints benchmark results as a Markdown table, and draws them as a chart."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Result = dict[str, Any]


def times(result: Result) -> dict[str, float]:
    """Microseconds for each library that ran the case."""
    every = {"sailfin": result["sailfin"], **result["peers"]}
    return {name: each["us"] for name, each in every.items() if each["us"]}


def shares(results: list[Result]) -> dict[str, float]:
    """Each library's share of the floor, over the cases that it ran."""
    ratios = defaultdict(list)
    for result in results:
        for name, microseconds in times(result).items():
            ratios[name].append(result["floor_us"] / microseconds)
    return {name: geometric_mean(values) for name, values in ratios.items()}


def against_fastest_peer(results: list[Result]) -> list[str]:
    speedups = []
    for result in results:
        peers = times(result)
        ours = peers.pop("sailfin")
        if peers:
            speedups.append((min(peers.values()) / ours, result["layer"]["name"]))
    if not speedups:
        return ["", ""]
    worst, layer = min(speedups)
    return [f"{geometric_mean([each for each, _ in speedups]):.2f}x", f"{worst:.2f}x {layer}"]


def grouped(document: dict[str, Any], *, in_parts: bool) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in document["results"]:
        if result["sailfin"]["us"]:
            layout = f"{result['type']} channels-{result['layout']}"
            if family := result["layer"].get("family"):
                title = f"{result['operation']} {layout}"
                part = family
            else:
                title, part = f"{result['operation']} {result['pass']}", layout
            groups[title].append(result)
            if in_parts:
                groups[f"{title}, {part}"].append(result)
    return dict(sorted(groups.items()))


def summarise(document: dict[str, Any]) -> str:
    groups = grouped(document, in_parts=True)
    names = list(shares([result for results in groups.values() for result in results]))
    rows = [["Share of the floor", *names, "Against the fastest peer", "Worst"]]
    rows.append(["---"] * len(rows[0]))
    for title, results in groups.items():
        found = shares(results)
        cells = [f"{found[name]:.0%}" if name in found else "" for name in names]
        rows.append([title, *cells, *against_fastest_peer(results)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(documents: list[dict[str, Any]], path: Path) -> None:
    from matplotlib import pyplot, ticker  # noqa: PLC0415

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "sailfin"}
    figure, charts = pyplot.subplots(
        1, len(documents), figsize=(5 * len(documents), 3.4), layout="constrained", squeeze=False
    )
    colours = ["#0b6fb8", "#8c959f", "#c3c9d0", "#57606a"]
    for chart, document in zip(charts[0], documents, strict=True):
        groups = {title: shares(each) for title, each in grouped(document, in_parts=False).items()}
        names = list(dict.fromkeys(name for found in groups.values() for name in found))
        height = 0.8 / len(names)
        for i, name in enumerate(names):
            bars = [
                (row, found[name]) for row, found in enumerate(groups.values()) if name in found
            ]
            places, values = [row + i * height for row, _ in bars], [value for _, value in bars]
            drawn = chart.barh(places, values, height, label=name, color=colours[i % len(colours)])
            chart.bar_label(drawn, fmt="{:.0%}", padding=2, fontsize=8)
        chart.set_yticks([row + 0.4 - height / 2 for row in range(len(groups))])
        chart.set_yticklabels([title.replace(" ", "\n", 1) for title in groups])
        chart.invert_yaxis()
        chart.set(title=document["hardware"]["name"], xlim=(0, 1.15))
        chart.set_xlabel("Speed, as a share of a plain copy's")
        chart.xaxis.set_major_formatter(ticker.PercentFormatter(1))
        chart.spines[["top", "right"]].set_visible(False)
        chart.legend(loc="lower right", frameon=False, fontsize=8)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="files from `sailfin bench -o`")
    parser.add_argument("--chart", type=Path, help="an image to write, with a panel for each file")
    options = parser.parse_args()
    documents = [json.loads(path.read_text()) for path in options.results]
    for document in documents:
        print(f"{document['hardware']['name']}\n\n{summarise(document)}\n")
    if options.chart:
        draw(documents, options.chart)


if __name__ == "__main__":
    main()

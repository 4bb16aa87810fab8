"""`sailfin bench model.onnx`: a model on sailfin's provider, beside stock ONNX Runtime."""

import argparse
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import sailfin.onnxruntime as plugin

Feeds = dict[str, Any]

# Any values of these are valid. Other integers are tokens, lengths or the like.
RANDOM_TYPES = {"float16": "f2", "float": "f4", "double": "f8", "uint8": "u1", "bool": "?"}
TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-9}  # By the bytes of the narrowest real.


@dataclass
class Report:
    regions: int
    reasons: Counter[tuple[str, str]]  # How many nodes of an operator fall back for a reason.
    difference: float | None  # None if the model's results are random.
    tolerance: float
    first_seconds: float
    own_seconds: float
    stock_seconds: float

    @property
    def differs(self) -> bool:
        return self.difference is not None and self.difference > self.tolerance

    def lines(self) -> Iterator[str]:
        yield f"regions       {self.regions}"
        for (operator, reason), count in self.reasons.most_common():
            yield f"falls back    {count} {operator}: {reason}"
        if self.difference is None:
            yield "not compared  ONNX Runtime's own results change from run to run"
        else:
            verdict = "DIFFERS" if self.differs else "agrees"
            yield f"{verdict:14}off by {self.difference:.1e}; {self.tolerance:g} is allowed"
        yield f"first result  {self.first_seconds:.2f} s"
        yield f"sailfin       {self.own_seconds * 1e3:.3f} ms"
        ratio = self.stock_seconds / self.own_seconds
        yield f"ONNX Runtime  {self.stock_seconds * 1e3:.3f} ms, {ratio:.2f} times as long"


def options_for(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # Idle threads would otherwise spin through the other session's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def saved_inputs(path: Path) -> Feeds:
    with path.open("rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file))
        except Exception as error:
            raise ValueError(f"{path} is not arrays that numpy.savez wrote: {error}") from None


def random_input(declared: Any, shape: list[int] | None) -> Any:
    kind = RANDOM_TYPES.get(declared.type.removeprefix("tensor(").removesuffix(")"))
    if kind is None:
        raise ValueError(f"input {declared.name!r} is a {declared.type}; give it with --inputs")
    if shape is None:
        shape = [n if axis or isinstance(n, int) else 1 for axis, n in enumerate(declared.shape)]
    if not all(isinstance(extent, int) for extent in shape):
        raise ValueError(
            f"input {declared.name!r} has shape {declared.shape}; give it with --inputs, "
            f"or its extents with --shape {declared.name}=N,N,..."
        )
    generator = np.random.default_rng(list(declared.name.encode()))
    if kind.startswith("f"):
        return generator.standard_normal(shape).astype(kind)
    return generator.integers(2 if kind == "?" else 256, size=shape).astype(kind)


def feeds_for(path: Path, declared: list[Any], given: argparse.Namespace) -> Feeds:
    saved = given.inputs or path.with_suffix(".npz")
    feeds = saved_inputs(saved) if given.inputs or saved.exists() else {}
    shapes, names = dict(given.shape), [each.name for each in declared]
    if unknown := sorted({*feeds, *shapes} - {*names}):
        raise ValueError(f"it has no input {unknown[0]!r}; it has {', '.join(names)}")
    for each in declared:
        if each.name in shapes or each.name not in feeds:
            feeds[each.name] = random_input(each, shapes.get(each.name))
    return feeds


def arrays_in(result: Any) -> list[Any]:
    """An output may be a sequence or a map."""
    parts = list(result.values()) if isinstance(result, dict) else result
    if not isinstance(parts, list):
        return [np.asarray(parts)]
    return [array for part in parts for array in arrays_in(part)]


def difference(ours: list[Any], theirs: list[Any]) -> float:
    """Of reals, the greatest as a share of the largest. Of others, the share that are unequal."""
    if [(a.shape, a.dtype) for a in ours] != [(b.shape, b.dtype) for b in theirs]:
        return np.inf
    worst = 0.0
    for a, b in zip(ours, theirs, strict=True):
        if b.dtype.kind != "f":
            worst = max(worst, np.count_nonzero(a != b) / max(b.size, 1))
            continue
        finite = np.isfinite(a) & np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return np.inf
        own, stock = a[finite].astype("f8"), b[finite].astype("f8")
        worst = max(worst, np.abs(own - stock).max(initial=0) / np.abs(stock).max(initial=1e-300))
    return float(worst)


def median_seconds(sessions: list[Any], feeds: Feeds, rounds: int) -> list[float]:
    """They take turns, so that they see the same clock."""
    seconds = np.empty((rounds, len(sessions)))
    for turn, i in np.ndindex(seconds.shape):
        start = time.perf_counter()
        sessions[i].run(None, feeds)
        seconds[turn, i] = time.perf_counter() - start
    return list(np.median(seconds, axis=0))


def measure(path: Path, given: argparse.Namespace) -> Report:
    path.open("rb").close()  # ONNX Runtime does not say why it cannot.
    try:
        stock = onnxruntime.InferenceSession(
            path, options_for(given.threads), ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise ValueError(f"ONNX Runtime cannot load it as a model: {error}") from None
    feeds = feeds_for(path, stock.get_inputs(), given)
    try:
        expected, again = (arrays_in(stock.run(None, feeds)) for _ in range(2))
    except Exception as error:
        raise ValueError(f"ONNX Runtime cannot run it on these inputs: {error}") from None

    start, options = time.perf_counter(), options_for(given.threads)
    own = plugin.session(path, given.device, given.fallback, allow_tf32=given.tf32, options=options)
    results = arrays_in(own.run(None, feeds))
    first = time.perf_counter() - start

    parts = own.get_provider_graph_assignment_info()
    refusals = re.findall(r'^(\S+) node ".*?": (.*)$', plugin._refusal_text(), re.MULTILINE)
    sizes = [each.itemsize for each in (*feeds.values(), *results) if each.dtype.kind == "f"]
    tolerance = given.tolerance or TOLERANCES[2 if given.tf32 else min(sizes, default=4)]
    return Report(
        sum(part.ep_name == plugin.PROVIDER for part in parts),
        Counter(refusals),
        difference(results, expected) if difference(again, expected) <= tolerance else None,
        tolerance,
        first,
        *median_seconds([own, stock], feeds, given.rounds),
    )


def named_shape(text: str) -> tuple[str, list[int]]:
    if not (found := re.fullmatch(r"(.+)=(\d+(?:,\d+)*)", text)):
        raise argparse.ArgumentTypeError(f"it is {text!r}; expected such as x=1,3,224,224")
    return found[1], list(map(int, found[2].split(",")))


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 4096:
        raise argparse.ArgumentTypeError(f"it is {text!r}; expected 1 to 4096")
    return int(text)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "sailfin bench", description="Check and time models beside ONNX Runtime's CPU provider"
    )
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODEL.onnx")
    add("-d", "--device", type=str.lower, help="cpu or cuda[:N] (default: the best)")
    add("--inputs", type=Path, help="An .npz of inputs by name (default: MODEL.npz, or random)")
    add("--shape", type=named_shape, action="append", default=[], help="Such as x=1,3,224,224")
    add("--no-fallback", dest="fallback", action="store_false", help="Run every node on sailfin")
    add("--threads", type=count, default=0, help="CPU threads (default: one per core)")
    add("--rounds", type=count, default=10, help="Timed runs of each side (default: 10)")
    add("--tf32", action="store_true", help="Allow TF32")
    add("--tolerance", type=float, help="The difference that is allowed (default: by type)")
    return parser.parse_intermixed_args(arguments)


def main(arguments: Sequence[str]) -> int:
    given, reports = parse(arguments), []
    try:
        plugin.provider_device(given.device or "cpu")
    except Exception as error:
        sys.exit(f"sailfin: {error}")
    given.device = given.device or min(plugin._devices(), key=lambda name: name == "cpu:0")
    for path in given.models:
        try:
            reports.append(measure(path, given))
        except Exception as error:  # ONNX Runtime's have no base of their own.
            print(f"sailfin: {path}: {error}", file=sys.stderr)
        else:
            print(f"{path} on {given.device}", *reports[-1].lines(), sep="\n  ", flush=True)
    passed = [each for each in reports if not each.differs]
    if len(given.models) > 1:
        whole = sum(each.regions == 1 and not each.reasons for each in reports)
        agree = sum(each.difference is not None for each in passed)
        print(f"Of {len(given.models)} models, {agree} agree, and {whole} are one region")
    return int(len(passed) < len(given.models))

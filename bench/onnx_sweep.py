"""Runs every ONNX model of a folder on sailfin's provider, beside ONNX Runtime's CPU provider.

python bench/onnx_sweep.py FOLDER cuda [--size 224] [--batch 1] [--rounds 20]

A line gives a model's regions, the seconds to its first result, each side's least milliseconds with
the copies, the greatest difference over the largest value, and the operators that fall back. It
needs only onnxruntime and NumPy. A file NAME.npz beside a model holds its inputs, which are
otherwise random. The exit status is 1 if a model fails or disagrees.
"""

import argparse
import collections
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import sailfin.onnxruntime

Feeds = dict[str, Any]
TYPES = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8"}
TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-9}  # By the bytes of the narrowest number.


def options_for(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options


def feeds_for(path: Path, session: onnxruntime.InferenceSession, batch: int, size: int) -> Feeds:
    if (saved := path.with_suffix(".npz")).exists():
        return dict(np.load(saved))
    feeds, generator = {}, np.random.default_rng(0)
    for each in session.get_inputs():
        shape = [
            n if isinstance(n, int) else size if i else batch for i, n in enumerate(each.shape)
        ]
        feeds[each.name] = generator.standard_normal(shape).astype(TYPES[each.type])
    return feeds


def difference(ours: Any, theirs: Any) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.inf
    ours, theirs = ours.astype("f8"), theirs.astype("f8")
    return float(np.abs(ours - theirs).max(initial=0) / np.abs(theirs).max(initial=1e-30))


def least_milliseconds(sessions: list[Any], feeds: Feeds, rounds: int, clock: Any) -> list[float]:
    least = [np.inf] * len(sessions)
    for _ in range(rounds):
        for i, session in enumerate(sessions):
            start = clock()
            session.run(None, feeds)
            least[i] = min(least[i], (clock() - start) * 1e3)
    return least


def sweep(path: Path, given: argparse.Namespace) -> bool:
    theirs = onnxruntime.InferenceSession(
        path, options_for(given.threads), ["CPUExecutionProvider"]
    )
    feeds = feeds_for(path, theirs, given.batch, given.size)
    start = time.perf_counter()
    ours = sailfin.onnxruntime.session(
        path, given.device, given.fallback, options=options_for(given.threads)
    )
    results = ours.run(None, feeds)
    first = time.perf_counter() - start

    regions, left = 0, collections.Counter[str]()
    for part in ours.get_provider_graph_assignment_info():
        if part.ep_name == sailfin.onnxruntime.PROVIDER:
            regions += 1
        else:
            left.update(each.op_type for each in part.get_nodes())
    worst = float(np.max(list(map(difference, results, theirs.run(None, feeds)))))
    sizes = [each.itemsize for each in (*feeds.values(), *results) if each.dtype.kind == "f"]
    agrees = worst <= TOLERANCES[min(sizes, default=8)]
    # One thread's own time is steady on a busy machine.
    clock = time.thread_time if (given.device, given.threads) == ("cpu", 1) else time.perf_counter
    own, peer = least_milliseconds([ours, theirs], feeds, given.rounds, clock)
    print(
        f"{path.stem:32} {regions:3} regions  first {first:6.2f} s  sailfin {own:8.2f} ms  "
        f"stock {peer:8.2f} ms  {'agrees' if agrees else 'DIFFERS'} {worst:.0e}",
        *(f"{name}*{count}" for name, count in left.most_common()),
        flush=True,
    )
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("folder", type=Path)
    parser.add_argument("device")
    parser.add_argument("--match", default="*", help="a pattern for the models' names")
    parser.add_argument("--batch", type=int, default=1, help="a first axis that is free")
    parser.add_argument("--size", type=int, default=224, help="any other axis that is free")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--fallback", action=argparse.BooleanOptionalAction, default=True)
    given = parser.parse_args()
    if not (paths := sorted(given.folder.glob(f"{given.match}.onnx"))):
        parser.error(f"{given.folder} has no {given.match}.onnx")
    failures = 0
    for path in paths:
        try:
            failures += not sweep(path, given)
        except Exception as error:
            failures += 1
            print(f"{path.stem:32} FAILS: {error}", flush=True)
    print(f"{len(paths) - failures} of {len(paths)} models agree")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())

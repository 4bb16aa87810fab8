"""Times whole ONNX models on sailfin's provider, beside a peer.

python bench/onnx_runtime.py cpu        against ONNX Runtime's CPU provider
python bench/onnx_runtime.py quantized  the same, after static quantization
python bench/onnx_runtime.py networks   f32 again, on one thread by its own time, at batch 1 and 16
python bench/onnx_runtime.py cuda       against PyTorch with cuDNN, replaying a CUDA graph
python bench/onnx_runtime.py memory     growth over new input shapes
python bench/onnx_runtime.py loading    making a session of a model with many regions
"""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import onnx_models
import sailfin.onnxruntime
import timing

Feeds = dict[str, Any]
NETWORKS = ["resnet50", "mobilenet_v3_large", "convnext_tiny", "yolo11n"]


def in_turns(works: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Median milliseconds. Each turn starts when the other's threads have stopped spinning."""
    times: list[list[float]] = [[] for _ in works]
    for _, (work, own) in itertools.product(range(rounds), zip(works, times, strict=True)):
        time.sleep(0.1)
        own.append(timing.cpu_microseconds(work, 0.2) / 1e3)
    return list(map(statistics.median, times))


def report(case: str, ours: float, theirs: float) -> None:
    print(f"{case:34} sailfin {ours:8.2f} ms   peer {theirs:8.2f} ms   {theirs / ours:.2f}x")


def options_for(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return options


def cpu_cases(names: Sequence[str]) -> Iterator[tuple[str, bytes, Iterator[Feeds]]]:
    for name in names:
        if name == "speech":
            model = onnx_models.speech_model().read_bytes()
            yield "speech, 100 phonemes", model, itertools.repeat(onnx_models.utterance(100))
            lengths = np.random.default_rng(0).permutation(range(60, 140)).tolist()
            yield "speech, new lengths", model, map(onnx_models.utterance, itertools.cycle(lengths))
            continue
        model = onnx_models.exported(onnx_models.network(name))
        for batch in (1, 8):
            feeds = {"x": torch.randn(batch, 3, 224, 224).numpy()}
            yield f"{name}, batch {batch}", model, itertools.repeat(feeds)


def compare_on_cpu(
    case: str, model: bytes, feeds: Iterator[Feeds], given: argparse.Namespace
) -> None:
    ours = sailfin.onnxruntime.session(model, options=options_for(given.threads))
    theirs = onnxruntime.InferenceSession(model, options_for(given.threads))
    first = next(feeds)
    np.testing.assert_allclose(ours.run(None, first)[0], theirs.run(None, first)[0], atol=1e-3)
    for_us, for_them = itertools.tee(feeds)
    works = [lambda: ours.run(None, next(for_us)), lambda: theirs.run(None, next(for_them))]
    report(case, *in_turns(works, given.rounds))


def compare_quantized(name: str, given: argparse.Namespace) -> None:
    """On one thread, by its processor time. sailfin takes the model even where it is slower."""
    feeds = {"x": torch.randn(1, 3, 224, 224).numpy()}
    exported = onnx_models.exported(onnx_models.network(name))
    for images in ("uint8", "int8"):
        model = onnx_models.quantized(exported, feeds, images == "int8")
        unsaturated = options_for(1)
        unsaturated.add_session_config_entry("session.x64quantprecision", "1")
        sessions = [
            sailfin.onnxruntime.session(model, fallback=False, options=options_for(1)),
            onnxruntime.InferenceSession(model, options_for(1)),
            onnxruntime.InferenceSession(model, unsaturated),
        ]
        best, results = [np.inf] * len(sessions), {}
        for i in [0, 0, 1, 1, 2, 2] * given.rounds:
            start = time.thread_time()
            results[i] = sessions[i].run(None, feeds)[0]
            best[i] = min(best[i], (time.thread_time() - start) * 1e3)
        np.testing.assert_allclose(results[0], results[2], atol=np.ptp(results[2]) / 10)
        report(f"{name}, {images}", best[0], best[1])
        report(f"{name}, {images}, exact peer", best[0], best[2])


def compare_network(name: str, batches: Sequence[int], seconds: float) -> Iterator[float]:
    """The least of runs in alternation, which other work on the machine disturbs little."""
    is_detector = name.startswith("yolo")
    model = onnx_models.exported(
        (onnx_models.detector if is_detector else onnx_models.network)(name)
    )
    sessions = [
        sailfin.onnxruntime.session(model, options=options_for(1)),
        onnxruntime.InferenceSession(model, options_for(1)),
    ]
    size = 640 if is_detector else 224
    for batch in batches:
        feeds = {"x": torch.randn(batch, 3, size, size).numpy()}
        ours, theirs = (session.run(None, feeds)[0] for session in sessions)
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())
        times: list[list[float]] = [[], []]
        while len(times[0]) < 2 or sum(map(sum, times)) < 1e3 * seconds:
            for session, own in zip(sessions, times, strict=True):
                start = time.thread_time()
                session.run(None, feeds)
                own.append(1e3 * (time.thread_time() - start))
        report(f"{name}, batch {batch}", *map(min, times))
        yield min(times[1]) / min(times[0])


def compare_loading(regions: int, given: argparse.Namespace) -> None:
    model = onnx_models.many_regions(regions)
    works = [
        lambda: sailfin.onnxruntime.session(model, options=options_for(1)),
        lambda: onnxruntime.InferenceSession(model, options_for(1)),
    ]
    report(f"{regions} regions", *in_turns(works, given.rounds))


def compare_on_gpu(name: str, batch: int) -> None:
    """Both read and write device memory, and the host waits for each run."""
    module = onnx_models.network(name).half().float()
    x = torch.randn(batch, 3, 224, 224).half()
    with torch.no_grad():
        exact = module(x.float()).numpy()
    session = sailfin.onnxruntime.session(onnx_models.exported(module, torch.half), "cuda", False)
    memory = sailfin.onnxruntime.provider_device("cuda").memory_info(
        onnxruntime.OrtDeviceMemoryType.DEFAULT
    )
    source, result = (
        onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, np.float16, memory_info=memory)
        for shape in (x.shape, (batch, 1000))
    )
    onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(x.numpy())], [source])
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", source)
    binding.bind_ortvalue_output("y", result)

    torch.backends.cudnn.benchmark = True
    module.to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]
    x = x.to("cuda", memory_format=torch.channels_last)
    with torch.no_grad():
        replay = timing.captured(lambda: module(x), warm_ups=3)
        their_result = module(x).cpu().numpy()

    def theirs() -> None:
        replay()
        torch.cuda.synchronize()

    times = in_turns([lambda: session.run_with_iobinding(binding), theirs], 9)
    report(f"{name}, batch {batch}", *times)
    for side, y in (("sailfin", binding.copy_outputs_to_cpu()[0]), ("peer", their_result)):
        print(f"  {side} is {np.abs(y - exact).max() / np.abs(exact).max():.1e} from f32")


def resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure_memory(name: str, device: str) -> None:
    session = sailfin.onnxruntime.session(
        onnx_models.exported(onnx_models.network(name)), device, False
    )
    shapes = np.random.default_rng(0).permutation(list(itertools.product(range(1, 101), repeat=2)))
    sizes = []
    for count, (height, width) in enumerate(shapes, 1):
        session.run(None, {"x": np.ones((1, 3, height, width), np.float32)})
        if count in (1_000, 10_000):
            sizes.append(resident_megabytes())
    early, late = sizes
    print(f"{name}: {early:.1f} MB at shape 1,000, {late:.1f} at 10,000: {late / early - 1:+.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "what", choices=["cpu", "networks", "quantized", "cuda", "memory", "loading"]
    )
    parser.add_argument("models", nargs="*", help="torchvision's names, yolo11n or speech")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16], help="for networks")
    parser.add_argument("--seconds", type=float, default=2, help="for each case of networks")
    parser.add_argument("--device", default="cpu", help="for memory")
    given = parser.parse_args()
    if given.what == "cpu":
        for case in cpu_cases(given.models or ["resnet50", "mobilenet_v2", "speech"]):
            compare_on_cpu(*case, given)
    elif given.what == "networks":
        speeds = [
            speed
            for name in given.models or NETWORKS
            for speed in compare_network(name, given.batches, given.seconds)
        ]
        print(f"mean {statistics.geometric_mean(speeds):.2f}x, worst {min(speeds):.2f}x")
    elif given.what == "quantized":
        for name in given.models or ["resnet18", "resnet50", "googlenet", "mobilenet_v2"]:
            compare_quantized(name, given)
    elif given.what == "loading":
        for regions in (100, 1_000, 3_000):
            compare_loading(regions, given)
    elif given.what == "cuda":
        for name, batch in itertools.product(given.models or ["resnet50"], (1, 32)):
            compare_on_gpu(name, batch)
    else:
        for name in given.models or ["mobilenet_v2"]:
            measure_memory(name, given.device)


if __name__ == "__main__":
    main()

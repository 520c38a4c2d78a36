"""Calls whose shapes keep changing, from Python. On the CPU, each side has one thread."""

import functools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import exported, model_peers, sequence_models
from harness.bench import Bench
from harness.exported import Feeds

CACHE = {"present.*": "past.*"}
TOLERANCE = 1e-3  # Of the largest value.


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and the milliseconds that it took."""
    start = time.perf_counter()
    result = call(*arguments)
    return result, 1e3 * (time.perf_counter() - start)


def predictor(bench: Bench, path: Path, **options: Any) -> Any:
    import doppio

    return doppio.Predictor(path, device=bench.runner.device, threads=1, **options)


def as_state(bench: Bench, path: Path) -> Callable[[Feeds], Any]:
    decoder = predictor(bench, path, state=CACHE)
    return functools.partial(decoder.run, state=decoder.new_state())


def require_close(outputs: dict[str, Any], expected: Any) -> None:
    first = next(iter(outputs.values())).numpy()
    np.testing.assert_allclose(first, expected, rtol=0, atol=TOLERANCE * abs(expected).max())


def sentences(count: int) -> Iterator[Feeds]:
    """Mostly short and alone, as a search service gets them."""
    random = np.random.default_rng(1)
    for _ in range(count):
        length = int(np.clip(random.lognormal(3.2, 0.8), 3, 256))
        yield exported.sentence_pair_feeds(random.choice([1, 1, 1, 1, 2, 4, 8]), length)


def recordings(count: int) -> Iterator[Feeds]:
    random = np.random.default_rng(1)
    for steps in random.permutation(np.arange(300, 500))[:count]:
        yield {"x": random.standard_normal((steps, 1, sequence_models.LSTM_FEATURES), np.float32)}


def tokens(prompt: int, count: int) -> Iterator[Feeds]:
    """A decoder's inputs but for its cache: a prompt, and then a token at a time."""
    ids = np.random.default_rng(1).integers(100, 9000, (1, prompt + count))
    for start, end in zip([0, *range(prompt, ids.size)], range(prompt, ids.size), strict=False):
        yield {
            "input_ids": ids[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }


def race(
    bench: Bench, path: Path, requests: Iterable[Feeds], state: bool = False
) -> tuple[float, float]:
    """The mean times of ONNX Runtime and Doppio, which take turns. The first call is left out."""
    session = model_peers.onnx_runtime_session(path, threads=1)
    run = as_state(bench, path) if state else predictor(bench, path).run
    past: Feeds = {
        given.name: np.zeros((1, given.shape[1], 0, given.shape[3]), np.float32)
        for given in session.get_inputs()
        if given.name.startswith("past.")
    }
    times = []
    for feeds in requests:
        outputs, own = timed(run, feeds if state else feeds | past)
        (expected, *present), peer = timed(session.run, None, feeds | past)
        require_close(outputs, expected)
        past = dict(zip(past, present, strict=False))
        times.append((peer, own))
    peer, own = np.mean(times[1:], axis=0)
    return float(peer), float(own)


def beside_peer(bench: Bench) -> None:
    def minilm() -> Path:
        return exported.onnx_file(exported.MINILM, bench.models, bench.seeded)

    smollm2 = functools.partial(sequence_models.smollm2, bench.models, bench.seeded)
    lstm = functools.partial(sequence_models.bidirectional_lstm, bench.models)
    rows = (
        ("MiniLM, 300 requests", minilm, sentences(300), False, 1.1),
        ("SmolLM2, 64 tokens, fed by hand", smollm2, tokens(16, 64), False, 1.0),
        ("SmolLM2, 64 tokens, as state", smollm2, tokens(16, 64), True, 1.0),
        ("Bidirectional LSTM, 300 to 500 steps", lstm, recordings(40), False, 1.0),
    )
    columns = ("Workload", "ONNX Runtime, CPU", "Doppio", "Peer / Doppio", "Target", "Met")
    bench.report.table("Changing shapes (milliseconds a call)", columns)
    for name, model, requests, state, target in rows:
        if bench.wants(name):
            with bench.report.attempt(name):
                peer, own = race(bench, model(), requests, state)
                verdict = (None, None) if bench.on_gpu else (f"{target}x", peer / own >= target)
                bench.report.add(name, peer, own, peer / own, *verdict)


def settled_ms(run: Callable[[Feeds], Any], feeds: Feeds) -> float:
    return min(timed(run, feeds)[1] for _ in range(6))


def encoder_times(bench: Bench) -> tuple[list[float], list[float]]:
    """For each shape after a warm-up, the time of its first call and of later ones."""
    random = np.random.default_rng(1)
    if bench.on_gpu:
        path, warm_up = sequence_models.half_bert(bench.models), 20
        sizes = [(batch, length) for batch in range(1, 9) for length in range(8, 259)]
    else:
        path, warm_up = exported.onnx_file(exported.MINILM, bench.models, bench.seeded), 2
        sizes = [(1, length) for length in range(4, 17)]
    run = predictor(bench, path).run
    new, repeated = [], []
    for size in random.permutation(sizes)[:120]:
        feeds = exported.sentence_pair_feeds(*size)
        new.append(timed(run, feeds)[1])
        repeated.append(settled_ms(run, feeds))
    return new[warm_up:], repeated[warm_up:]


def decoder_times(bench: Bench) -> tuple[list[float], list[float]]:
    """Each token's time as state, and every hundredth's when it is fed again and again."""
    path = sequence_models.smollm2(bench.models, bench.seeded)
    decoder, by_hand = predictor(bench, path, state=CACHE), predictor(bench, path)
    state = decoder.new_state()
    new, repeated = [], []
    for index, feeds in enumerate(tokens(1, 1000)):
        if index % 100 == 50:
            repeated.append(settled_ms(by_hand.run, feeds | dict(state)))
        new.append(timed(functools.partial(decoder.run, state=state), feeds)[1])
    return new[1:], repeated


def new_over_repeated(bench: Bench) -> None:
    rows = [("MiniLM, 4 to 16 tokens", encoder_times, 1.1)]
    if bench.on_gpu:
        rows = [
            ("BERT in float16, 1 x 8 to 8 x 258", encoder_times, 2.0),
            ("SmolLM2 as state, tokens 1 to 1,000", decoder_times, 1.15),
        ]
    columns = ("Workload", "New, median", "New, worst", "Repeated, median", "New / repeated")
    bench.report.table("A new shape (milliseconds)", (*columns, "Target", "Met"))
    for name, measure, target in rows:
        if bench.wants(name):
            with bench.report.attempt(name):
                times = measure(bench)
                new, repeated = (float(np.median(series)) for series in times)
                ratio, worst = new / repeated, max(times[0])
                bench.report.add(name, new, worst, repeated, ratio, f"{target}x", ratio <= target)


def run(bench: Bench) -> None:
    sys.path.insert(0, str(bench.runner.program.parents[1] / "python"))
    beside_peer(bench)
    new_over_repeated(bench)

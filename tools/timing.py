"""Time and memory measurements that the benchmarks share."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

type Clock = Callable[[], float]


def measure_ms(function: Callable[[], object], clock: Clock = time.process_time) -> float:
    """Return the duration of one call. The default `clock` is CPU time, which other load hardly affects."""
    start_s = clock()
    function()
    return 1000 * (clock() - start_s)


def measure_median_ms(
    function: Callable[[], object], run_count: int = 11, clock: Clock = time.process_time
) -> float:
    return statistics.median(measure_ms(function, clock) for _ in range(run_count))


@contextmanager
def profile_stages(stages: Mapping[str, Sequence[str]]) -> Iterator[Counter[str]]:
    """Sum the nanoseconds in each stage's functions, excluding those in other stages that they call."""
    totals_ns = Counter[str]()
    stage_stack: list[str] = []

    def add_timer(stage: str, function: Callable[..., object]) -> Callable[..., object]:
        def call_timed(*arguments: Any, **options: Any) -> object:
            stage_stack.append(stage)
            start_ns = time.process_time_ns()
            try:
                return function(*arguments, **options)
            finally:
                elapsed_ns = time.process_time_ns() - start_ns
                totals_ns[stage_stack.pop()] += elapsed_ns
                if stage_stack:
                    totals_ns[stage_stack[-1]] -= elapsed_ns

        return call_timed

    with ExitStack() as patches:
        for stage, names in stages.items():
            for name in names:
                patches.enter_context(patch(name, add_timer(stage, resolve_name(name))))
        yield totals_ns


def get_peak_memory_mb(pid: int) -> float:
    """Return the peak resident set size, or 0 for a zombie process."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmHWM")), 0.0)

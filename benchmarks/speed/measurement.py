"""Timing, process isolation, and formatting of measurements over several rounds."""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout

import torch

PEAK_MEMORY = "peak_memory_gb"
BYTES_PER_GB = 1e9


def get_synchronized_time():
    """Return the time in seconds, after pending CUDA kernels have finished."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_milliseconds_per_input(function, batches):
    """Call `function` on each batch, and return the total time divided by the number of inputs."""
    start_time = get_synchronized_time()
    for batch in batches:
        function(batch)
    seconds = get_synchronized_time() - start_time
    return 1000 * seconds / sum(map(len, batches))


def _get_peak_memory_bytes():
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # The unit is bytes on macOS and KiB on Linux.
    return max_rss if sys.platform == "darwin" else 1024 * max_rss


def _measure_with_peak_memory(measure):
    with redirect_stdout(sys.stderr):
        metrics = measure()
    return metrics | {PEAK_MEMORY: _get_peak_memory_bytes() / BYTES_PER_GB}


def run_interleaved(systems, num_rounds):
    """Measure every system once a round, each time in a new process.

    Args:
        systems: Maps a name to a picklable function that returns a dict of metrics.
        num_rounds: The number of measurements of each system.

    Returns:
        `{system: {metric: [value of each round]}}`. The metrics include `PEAK_MEMORY`.
    """
    results = {name: {} for name in systems}
    for _ in range(num_rounds):
        for name, measure in systems.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                metrics = executor.submit(_measure_with_peak_memory, measure).result()
            for metric, value in metrics.items():
                results[name].setdefault(metric, []).append(value)
    return results


def _format_number(value):
    if value >= 100:
        return f"{value:,.0f}"
    if value >= 2:
        return f"{value:.1f}"
    return f"{value:.2f}"


def format_mean_and_range(values, unit=""):
    mean = _format_number(statistics.mean(values)) + unit
    if len(values) == 1:
        return mean
    return f"{mean} ({_format_number(min(values))} to {_format_number(max(values))})"


def format_ratio(numerators, denominators):
    """Format the mean and range of the ratios of each round."""
    ratios = [numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True)]
    return format_mean_and_range(ratios, "x")

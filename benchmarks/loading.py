"""Measure the processor time and the peak memory to load synthetic data of each format, at two sizes.

python -m benchmarks.loading [--rows 40000 400000] [--formats jsonl csv ...]

Each measurement runs in a new process. A reader is linear if its cost per row is the same at both sizes.
"""

import logging
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.format_writers import WRITERS
from benchmarks.utils import create_argument_parser
from dualft.data import load_data, make_splits
from dualft.frames import Frame, Row, Slot

TEXT_PREFIX = "book a flight to "
INTENT_COUNT = 20
WARMUP_ROW_COUNT = 50
MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Measurement(NamedTuple):
    load_seconds: float
    load_bytes: int
    split_seconds: float


def create_row(index):
    city = f"town{index}"
    slot = Slot("city", city, len(TEXT_PREFIX), len(TEXT_PREFIX) + len(city))
    return Row(f"{TEXT_PREFIX}{city} today", Frame(f"intent{index % INTENT_COUNT}", [slot]))


def write_synthetic_data(format_name, row_count, directory):
    """Write `row_count` rows into a new subdirectory of `directory`, and return the path of the data."""
    writer = WRITERS[format_name]
    path = Path(tempfile.mkdtemp(dir=directory), writer.filename)
    writer.write([create_row(index) for index in range(row_count)], path)
    return path


def measure_loading(format_name, row_count, path, measure_splits):
    """Load `path`. The memory is the peak resident size, less that before loading."""
    logging.disable()
    open_source = WRITERS[format_name].open_source
    # The warmup imports the libraries of the reader.
    load_data(open_source(write_synthetic_data(format_name, WARMUP_ROW_COUNT, path.parent)))
    source = open_source(path)
    initial_bytes = psutil.Process().memory_info().rss
    start_time = time.process_time()
    data = load_data(source)
    load_end_time = time.process_time()
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAX_RSS_UNIT_BYTES
    assert len(data.rows) == row_count
    if measure_splits:
        make_splits(data)
    return Measurement(load_end_time - start_time, peak_bytes - initial_bytes, time.process_time() - load_end_time)


def call_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as executor:
        return executor.submit(function, *arguments).result()


def main(argv=None):
    parser = create_argument_parser(__doc__)
    parser.add_argument("--rows", dest="row_counts", type=int, nargs="+", default=[40_000, 400_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    args = parser.parse_args(argv)
    print(f"{'format':18} {'rows':>9} {'load s':>7} {'µs/row':>7} {'peak MB':>8} {'kB/row':>7} {'split s':>8}")
    for format_name in args.formats:
        # Splitting does not depend on the format.
        measure_splits = format_name == args.formats[0]
        for row_count in args.row_counts:
            with tempfile.TemporaryDirectory() as directory:
                path = call_in_new_process(write_synthetic_data, format_name, row_count, directory)
                result = call_in_new_process(measure_loading, format_name, row_count, path, measure_splits)
            time_columns = f"{result.load_seconds:7.2f} {result.load_seconds / row_count * 1e6:7.1f}"
            memory_columns = f"{result.load_bytes / 1e6:8.0f} {result.load_bytes / row_count / 1e3:7.2f}"
            split_column = f" {result.split_seconds:8.2f}" if measure_splits else ""
            print(f"{format_name:18} {row_count:9,} {time_columns} {memory_columns}{split_column}", flush=True)


if __name__ == "__main__":
    main()

"""Reproduce chapters 4 to 7 of the thesis with standard metrics: every table row, and the main comparisons over seeds.

    python -m benchmarks.dual_learning out/dual-learning

It trains the missing runs in --jobs parallel processes, and writes OUT/table.md. It can be interrupted at any time:
the same command resumes from the finished runs. After a change to the code, choose a new OUT.
"""

import multiprocessing
import os
import sys
from pathlib import Path

from benchmarks.utils import create_argument_parser


def parse_arguments(argv):
    parser = create_argument_parser(__doc__, prog="python -m benchmarks.dual_learning")
    parser.add_argument("output_directory", type=Path, metavar="OUT")
    parser.add_argument(
        "--jobs",
        dest="num_jobs",
        type=int,
        default=os.cpu_count(),
        help="processes, of one thread each unless OMP_NUM_THREADS is set",
    )
    parser.add_argument("--seeds", dest="num_seeds", type=int, default=3, help="seeds of the main comparisons")
    parser.add_argument("--full", action="store_true", help="use the whole data sets instead of samples")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="PREFIX", help="run the jobs with these name prefixes, such as 5.1"
    )
    parser.add_argument("--table", action="store_true", help="run nothing, and tabulate the existing results")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="settings for every training run")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    # torch reads the variable on import.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from benchmarks.dual_learning.experiments import ExperimentSuite
    from benchmarks.dual_learning.report import render_report
    from benchmarks.dual_learning.runner import CachedRunner

    overrides = dict(assignment.split("=", 1) for assignment in args.set)
    suite = ExperimentSuite(CachedRunner(args.output_directory), args.num_seeds, args.full, overrides)
    if not args.table:
        job_names = [name for name in suite.build_jobs() if name.startswith(tuple(args.only))]
        with multiprocessing.get_context("spawn").Pool(args.num_jobs) as pool:
            for finished_count, name in enumerate(pool.imap_unordered(suite.run_job, job_names), 1):
                print(f"{finished_count} of {len(job_names)}: {name}", file=sys.stderr)
    report = render_report(suite)
    args.output_directory.mkdir(parents=True, exist_ok=True)
    (args.output_directory / "table.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()

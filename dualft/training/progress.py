"""One estimate of the remaining time for all phases of a run, with a heading for each phase."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm
from transformers import ProgressCallback, TrainerControl, TrainerState, TrainingArguments

type PhaseKind = Literal["tagger", "network", "inference"]

# Standard error that is not a terminal gets a line for each multiple of this percentage.
_LOG_INTERVAL_PERCENT = 10
# Before this fraction of a phase is complete, its speed is dominated by the warm-up of the first steps.
_MIN_MEASURED_FRACTION = 0.02


@dataclass
class Phase:
    """A part of a run.

    Args:
        heading: The phase's name, which is unique in the run.
        kind: Phases of one kind take the same time per unit of cost.
        cost: The estimated work, in a unit that all phases share.
    """

    heading: str
    kind: PhaseKind
    cost: float
    completed_cost: float = 0.0
    seconds: float = 0.0


def estimate_remaining_seconds(phases: Sequence[Phase], current_index: int) -> float | None:
    """Extrapolate each phase's time from its own speed, else that of its kind, else that of the whole run."""
    measured_phases = [phase for phase in phases if phase.completed_cost > _MIN_MEASURED_FRACTION * phase.cost]
    if not measured_phases:
        return None
    remaining_seconds = 0.0
    for phase in phases[current_index:]:
        references = [other for other in measured_phases if other.kind == phase.kind] or measured_phases
        if phase in measured_phases:
            references = [phase]
        seconds_per_cost = sum(other.seconds for other in references) / sum(
            other.completed_cost for other in references
        )
        remaining_seconds += (phase.cost - phase.completed_cost) * seconds_per_cost
    return remaining_seconds


class RunProgressCallback(ProgressCallback):
    """Reports a run on standard error: with one bar on a terminal, and otherwise with a line for every 10%.

    The trainers of all phases share one instance. Outside `track_run`, it does nothing.

    Args:
        clock: Returns the time in seconds.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._phases: Sequence[Phase] = ()
        self._phase_index: int | None = None
        self._bar: tqdm[Any] | None = None
        self._percentage = 0
        self._phase_start_time = 0.0
        self._first_step = 0

    @contextmanager
    def track_run(self, phases: Sequence[Phase]) -> Iterator[None]:
        """Report the progress of `phases` inside the block. A resumed run may skip any of them."""
        with ExitStack() as stack:
            stack.callback(self._reset)
            self._phases = phases
            if sys.stderr.isatty():
                bar_format = "{percentage:3.0f}%|{bar}| {desc}"
                self._bar = stack.enter_context(tqdm(total=100, bar_format=bar_format, dynamic_ncols=True))
                logger = logging.getLogger("dualft")
                if logger.handlers:
                    stack.enter_context(logging_redirect_tqdm([logger]))
            yield
            self._end_phase()
            self._display(100, f"{tqdm.format_interval(self._elapsed_seconds)} in all")

    def begin_phase(self, heading: str) -> None:
        """End the current phase, and print the heading of the next."""
        headings = [phase.heading for phase in self._phases]
        if heading not in headings:
            return
        self._end_phase()
        self._phase_index = headings.index(heading)
        self._phase_start_time = self._clock()
        tqdm.write(f"[{self._phase_index + 1}/{len(headings)}] {heading}", file=sys.stderr)
        self._update(0.0)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._first_step = state.global_step
        if self._phase_index is not None:
            self._phases[self._phase_index].cost *= max(1 - state.global_step / state.max_steps, 0)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._update((state.global_step - self._first_step) / max(state.max_steps - self._first_step, 1))

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        # The summary of one training loop would be mistaken for that of the run.
        if self._phase_index is not None and logs and "train_runtime" not in logs:
            entries = [
                f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}" for name, value in logs.items()
            ]
            tqdm.write("  " + ", ".join(entries), file=sys.stderr)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        """Keep the bar, which the next phase continues."""

    @property
    def _elapsed_seconds(self) -> float:
        return sum(phase.seconds for phase in self._phases)

    def _reset(self) -> None:
        self._phases = ()
        self._phase_index = None
        self._bar = None
        self._percentage = 0

    def _end_phase(self) -> None:
        if self._phase_index is not None:
            self._record_fraction(self._phases[self._phase_index], 1.0)

    def _record_fraction(self, phase: Phase, fraction: float) -> None:
        phase.completed_cost = fraction * phase.cost
        phase.seconds = self._clock() - self._phase_start_time

    def _update(self, fraction: float) -> None:
        if self._phase_index is None:
            return
        self._record_fraction(self._phases[self._phase_index], fraction)
        remaining_seconds = estimate_remaining_seconds(self._phases, self._phase_index)
        elapsed_seconds = self._elapsed_seconds
        if remaining_seconds is None or elapsed_seconds == 0:
            return
        percentage = min(int(100 * elapsed_seconds / (elapsed_seconds + remaining_seconds)), 99)
        remaining_time = tqdm.format_interval(round(remaining_seconds))
        times = f"{tqdm.format_interval(elapsed_seconds)} elapsed, about {remaining_time} left"
        self._display(max(percentage, self._percentage), times)

    def _display(self, percentage: int, times: str) -> None:
        if self._bar is not None:
            self._bar.n = percentage
            self._bar.set_description_str(times)
        elif percentage // _LOG_INTERVAL_PERCENT > self._percentage // _LOG_INTERVAL_PERCENT:
            print(f"  {percentage}% of the run, {times}", file=sys.stderr, flush=True)
        self._percentage = percentage

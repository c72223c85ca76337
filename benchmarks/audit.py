"""Measure how well `dualft audit` ranks wrong labels, by default with a model that was trained on them.

    python -m benchmarks.audit snips --rows 300 --train train      a tenth of the labels are corrupted
    python -m benchmarks.audit devel-fixed.no-ol.csv --train gru   E2E's real errors (Dušek et al. 2019)

A corrupted row has another intent, or one slot that is renamed, dropped, or a word longer or shorter.
"""

import argparse
import csv
import json
from dataclasses import replace
from pathlib import Path
from random import Random

from benchmarks.utils import create_argument_parser, run_dualft, write_rows
from dualft import Frame, load_data
from dualft.frames import Row
from dualft.frames.spans import find_word_spans
from dualft.metrics.confidence import compute_auroc

# One row in this many is corrupted, and the precision is measured on as many rows.
ROWS_PER_CORRUPTION = 10


def list_resized_slots(text, slot, other_slots):
    """List the copies of `slot` whose span is one word longer or shorter, and overlaps none of `other_slots`.

    A slot whose span is missing or is not aligned with the words has none.
    """
    word_starts, word_ends = zip(*find_word_spans(text), strict=True)
    if slot.start not in word_starts or slot.end not in word_ends:
        return []
    other_spans = [other_slot.span for other_slot in other_slots if other_slot.span is not None]
    first_word = word_starts.index(slot.start)
    last_word = word_ends.index(slot.end)
    resized_slots = []
    for start_shift, end_shift in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        if not 0 <= first_word + start_shift <= last_word + end_shift < len(word_starts):
            continue
        start = word_starts[first_word + start_shift]
        end = word_ends[last_word + end_shift]
        if all(other_end <= start or end <= other_start for other_start, other_end in other_spans):
            resized_slots.append(replace(slot, value=text[start:end], start=start, end=end))
    return resized_slots


def list_corruptions(row, intents, slot_names):
    """Return one list of corrupted frames for each type of corruption that applies to `row`."""
    frame = row.frame
    wrong_intent_frames = [Frame(intent, frame.slots) for intent in intents if intent != frame.intent]
    renamed_frames = []
    dropped_frames = []
    resized_frames = []
    for index, slot in enumerate(frame.slots):
        preceding_slots = frame.slots[:index]
        following_slots = frame.slots[index + 1 :]
        other_slots = preceding_slots + following_slots
        for name in slot_names:
            if name != slot.name:
                renamed_slot = replace(slot, name=name)
                renamed_frames.append(Frame(frame.intent, (*preceding_slots, renamed_slot, *following_slots)))
        dropped_frames.append(Frame(frame.intent, other_slots))
        for resized_slot in list_resized_slots(row.text, slot, other_slots):
            resized_frames.append(Frame(frame.intent, (*preceding_slots, resized_slot, *following_slots)))
    return [frames for frames in (wrong_intent_frames, renamed_frames, dropped_frames, resized_frames) if frames]


def get_slot_names(rows, intent):
    slot_names = set()
    for row in rows:
        if row.frame.intent == intent:
            slot_names.update(slot.name for slot in row.frame.slots)
    return sorted(slot_names)


def load_corrupted_rows(source, max_rows, seed):
    """Return a partly corrupted sample of the training rows, and whether each row is wrong.

    A slot is renamed to another slot of the same intent, which is the harder case.
    """
    rng = Random(seed)
    rows = load_data(source, "train")
    rows = rng.sample(rows, min(max_rows, len(rows)))
    intents = sorted({row.frame.intent for row in rows})
    is_wrong = [False] * len(rows)
    for index in rng.sample(range(len(rows)), len(rows) // ROWS_PER_CORRUPTION):
        row = rows[index]
        frames = rng.choice(list_corruptions(row, intents, get_slot_names(rows, row.frame.intent)))
        rows[index] = Row(row.text, rng.choice(frames))
        is_wrong[index] = True
    return rows, is_wrong


def load_e2e_original_rows(path, max_rows, seed):
    """Return a sample of the cleaned E2E data with its original labels, and whether each one was corrected."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    records = Random(seed).sample(records, min(max_rows, len(records)))
    rows = load_data([{"mr": record["orig_mr"], "ref": record["ref"]} for record in records]).rows
    return rows, [record["fixed"] == "1" for record in records]


def parse_arguments(argv):
    parser = create_argument_parser(__doc__)
    parser.add_argument("data")
    parser.add_argument("--rows", dest="max_rows", type=int, default=10**6)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the sample and its corruption")
    parser.add_argument("--folds", nargs="+", default=[4, 0])
    parser.add_argument("--output_dir", type=Path, default=Path("out/audit"))
    parser.add_argument("--model", help="a model that was trained on other rows, instead of --train")
    parser.add_argument("--train", nargs=argparse.REMAINDER, default=["train"], help="the dualft command, with flags")
    return parser.parse_args(argv)


def main(argv=None):
    args = parse_arguments(argv)
    load_rows = load_e2e_original_rows if args.data.endswith(".csv") else load_corrupted_rows
    rows, is_wrong = load_rows(args.data, args.max_rows, args.seed)
    run_name = "-".join([Path(args.data).stem, str(len(rows)), str(args.seed), *args.train])
    run_directory = args.output_dir / run_name.replace("/", "-")
    data_path = run_directory / "rows.jsonl"
    write_rows(data_path, rows)

    model = args.model
    if model is None:
        model = run_directory / "model"
        if not (model / "dualft.json").exists():
            run_dualft(*args.train, "--data", data_path, "--use_all_rows", "--output_dir", model)

    for num_folds in args.folds:
        output = run_dualft("audit", model, "--data", data_path, "--folds", num_folds, "--output_dir", run_directory)
        issues = [json.loads(line) for line in output.splitlines()]
        ranked_is_wrong = [is_wrong[issue["index"]] for issue in issues]
        auroc = compute_auroc([issue["score"] for issue in issues], ranked_is_wrong)
        top_is_wrong = ranked_is_wrong[: len(rows) // ROWS_PER_CORRUPTION]
        precision = f"{sum(top_is_wrong)} of the first {len(top_is_wrong)} are wrong"
        print(f"{num_folds} folds: {precision}; AUROC {auroc:.3f}", flush=True)


if __name__ == "__main__":
    main()

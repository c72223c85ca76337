"""Time each interface once on small and on large input. A command's time includes its startup.

`benchmark_input_sizes` uses the trained model. `benchmark_data_growth` uses synthetic rows and a model of two narrow
layers, which isolates the cost outside the matrix products: the part that grows with the labels, rows and input lines.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import batched, cycle, islice
from pathlib import Path

import psutil
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, pipeline

from benchmarks.speed.measurement import BYTES_PER_GB, measure_milliseconds_per_input
from benchmarks.utils import print_table
from dualft import load_data

RECIPE_PATH = Path(__file__).parents[2] / "recipes" / "finetune_gpt2.py"
METRIC_COLUMNS = ["Seconds", "ms per input", "Peak memory, GB"]
MEMORY_POLL_SECONDS = 0.1
LONG_TEXT_WORD_COUNT = 100
LONG_TEXT_COUNT = 16
BASE_ROW_COUNT = 5000
# Pairs of a row count and an intent count.
GROWTH_DATA_SIZES = ((BASE_ROW_COUNT, 7), (BASE_ROW_COUNT, 500), (10 * BASE_ROW_COUNT, 7))
MAX_SLOT_COUNT = 100


def wait_and_measure_peak_memory(process):
    """Wait for `process`, and return the largest resident set of it or a child, in bytes.

    Memory is polled, because a child's `ru_maxrss` starts at that of its parent.
    """
    peak_bytes = 0
    while process.poll() is None:
        # Either the wait times out, or a process exits while it is being read.
        with suppress(psutil.Error):
            for member in (process, *process.children()):
                peak_bytes = max(peak_bytes, member.memory_info().rss)
            process.wait(MEMORY_POLL_SECONDS)
    return peak_bytes


def measure_command(label, arguments, input_lines=(), input_count=None, module="dualft"):
    """Run `python -m module arguments` on `input_lines`, and return its row of the table."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as input_file, tempfile.TemporaryFile("w+") as log_file:
        input_file.writelines(line + "\n" for line in input_lines)
        input_file.seek(0)
        start_time = time.perf_counter()
        process = psutil.Popen(command, stdin=input_file, stdout=subprocess.DEVNULL, stderr=log_file)
        peak_bytes = wait_and_measure_peak_memory(process)
        seconds = time.perf_counter() - start_time
        exit_status = process.wait()
        if exit_status != 0:
            log_file.seek(0)
            raise RuntimeError(f"{label} exited with status {exit_status}:\n{log_file.read()}")
    print(f"{label}: {seconds:.1f} s", file=sys.stderr)
    if input_count is None:
        input_count = len(input_lines)
    milliseconds_per_input = f"{1000 * seconds / input_count:.1f}" if input_count > 1 else ""
    return [label, f"{seconds:.1f}", milliseconds_per_input, f"{peak_bytes / BYTES_PER_GB:.2f}"]


def measure_call(label, function, batches):
    """Call `function` on each batch, and return its row of the table."""
    milliseconds_per_input = measure_milliseconds_per_input(function, batches)
    seconds = milliseconds_per_input * sum(map(len, batches)) / 1000
    return [label, f"{seconds:.1f}", f"{milliseconds_per_input:.1f}", ""]


def repeat_texts(rows, count):
    """Return `count` texts of `rows`. A repeated text is numbered, so that it shares no work with the first."""
    texts = []
    for index, row in enumerate(islice(cycle(rows), count)):
        texts.append(row.text if index < len(rows) else f"{index} {row.text}")
    return texts


def measure_pipeline_sizes(model, rows, texts):
    nlu = pipeline("dual-nlu", model=model)
    nlu(texts[0])
    print(f"The model has {len(nlu.schema.intents)} intents and {len(nlu.schema.slots)} slots.\n")
    words = " ".join(row.text for row in rows).split()
    word_chunks = islice(batched(cycle(words), LONG_TEXT_WORD_COUNT), LONG_TEXT_COUNT)
    long_texts = [" ".join(chunk) for chunk in word_chunks]
    long_label = f"`dual-nlu`, {LONG_TEXT_WORD_COUNT} words"
    sampled_texts = texts[::10]
    return [
        measure_call(f"`dual-nlu`, {len(sampled_texts):,} utterances", nlu, [sampled_texts]),
        measure_call(f"{long_label}, single", nlu, [[text] for text in long_texts[:4]]),
        measure_call(f"{long_label}, batch of {LONG_TEXT_COUNT}", nlu, [long_texts]),
        measure_call(f"{long_label}, batch of {LONG_TEXT_COUNT}, greedy", partial(nlu, num_beams=1), [long_texts]),
    ]


def benchmark_input_sizes(args):
    rows = load_data(args.data).rows
    rows = random.Random(0).sample(rows, len(rows))
    texts = repeat_texts(rows, args.num_lines)
    frame_count = max(args.num_lines // 40, 1)
    frames = [str(row.frame) for row in load_data(args.data, "train")[:frame_count]]
    validation_count = len(load_data(args.data, "validation"))

    table_rows = measure_pipeline_sizes(args.model, rows, texts)
    with tempfile.TemporaryDirectory() as output_directory:
        predictions_path = Path(output_directory, "predictions.jsonl")
        evaluate_arguments = ["evaluate", args.model, "--data", args.data, "--split", "validation", "--tasks", "nlu"]
        evaluate_arguments += ["--output_dir", output_directory]
        evaluate_label = f"`dualft evaluate --tasks nlu`, {validation_count} rows"
        table_rows += [
            measure_command("`dualft --help`", ["--help"]),
            measure_command("`dualft convert`", ["convert", args.data], input_count=len(rows)),
            measure_command("`dualft inspect`", ["inspect", args.data], input_count=len(rows)),
            measure_command("`dualft parse`, one line", ["parse", args.model], texts[:1]),
            measure_command(f"`dualft parse`, {len(texts):,} lines", ["parse", args.model], texts),
            measure_command("`dualft generate`, one line", ["generate", args.model], frames[:1]),
            measure_command(f"`dualft generate`, {len(frames):,} lines", ["generate", args.model], frames),
            measure_command(evaluate_label, evaluate_arguments, input_count=validation_count),
            measure_command("`dualft compare`", ["compare", predictions_path, predictions_path]),
        ]
    print_table(["Trained model", *METRIC_COLUMNS], table_rows)


def make_synthetic_rows(row_count, intent_count, seed):
    """Make rows in which each intent has a distinct word and two of `min(intent_count, MAX_SLOT_COUNT)` slots."""
    rng = random.Random(seed)
    slot_count = min(intent_count, MAX_SLOT_COUNT)
    rows = []
    for index in range(row_count):
        intent_id = index % intent_count
        first_value = str(rng.randrange(1000))
        second_value = str(rng.randrange(1000, 2000))
        slots = [
            {"name": f"slot{intent_id % slot_count}", "value": first_value},
            {"name": f"slot{(intent_id + 1) % slot_count}", "value": second_value},
        ]
        text = f"do {intent_id} from {first_value} to {second_value}"
        rows.append({"text": text, "intent": f"intent{intent_id}", "slots": slots})
    return rows


def save_tiny_base_model(tokenizer_name, directory):
    """Save an untrained GPT-2 of two narrow layers, with a small vocabulary for the synthetic rows."""
    texts = [row["text"] for row in make_synthetic_rows(BASE_ROW_COUNT, intent_count=500, seed=0)]
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name).train_new_from_iterator(texts, vocab_size=2000)
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_layer=2,
        n_embd=64,
        n_head=4,
        bos_token_id=tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    tokenizer.save_pretrained(directory)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)


def measure_data_size(base_model, directory, row_count, intent_count, num_lines):
    """Train on synthetic rows in `directory`, run each command on the result, and return the rows of the table."""
    model = directory / f"{row_count}-{intent_count}"
    data_path = model.with_suffix(".jsonl")
    training_rows = make_synthetic_rows(row_count, intent_count, seed=0)
    data_path.write_text("".join(json.dumps(row) + "\n" for row in training_rows))
    num_steps = max(num_lines // 10, 1)
    recipe_arguments = [RECIPE_PATH, "--model", base_model, "--data", data_path, "--max_steps", num_steps]
    recipe_arguments += ["--output_dir", model]

    input_count = num_lines * row_count // BASE_ROW_COUNT
    input_rows = load_data(make_synthetic_rows(input_count, intent_count, seed=1)).rows
    texts = [row.text for row in input_rows]
    frames = [str(row.frame) for row in input_rows[: len(input_rows) // 10]]

    intent_label = f"{intent_count} intents"
    data_label = f"{row_count:,} rows, {intent_label}"
    recipe_label = f"the recipe, {num_steps:,} steps, {data_label}"
    return [
        measure_command(recipe_label, recipe_arguments, module="accelerate.commands.launch"),
        measure_command(f"`dualft inspect`, {data_label}", ["inspect", data_path], input_count=row_count),
        measure_command(f"`dualft tune`, {data_label}", ["tune", model, "--data", data_path]),
        measure_command(f"`dualft parse`, {len(texts):,} lines, {intent_label}", ["parse", model], texts),
        measure_command(f"`dualft generate`, {len(frames):,} lines, {intent_label}", ["generate", model], frames),
    ]


def benchmark_data_growth(args):
    table_rows = []
    with tempfile.TemporaryDirectory() as directory:
        base_model = Path(directory, "base")
        save_tiny_base_model(args.base, base_model)
        for row_count, intent_count in GROWTH_DATA_SIZES:
            table_rows += measure_data_size(base_model, Path(directory), row_count, intent_count, args.num_lines)
    print_table(["Tiny model", *METRIC_COLUMNS], table_rows)

"""Compare training speed with TRL's SFTTrainer and JointBERT, on the same rows, batch size and cores.

Each row gives one sequence in each direction, with the loss on the target. TRL gets frames as plain text, in batches
cut from the whole data sorted by length, which is the least padding that length grouping can reach. Every system
has dualft's allocator settings, and is timed after warm-up steps.
"""

import statistics
import tempfile
from functools import partial
from itertools import batched

import torch
from transformers import AutoTokenizer, TrainerCallback

from benchmarks.joint_bert import JointBert
from benchmarks.speed.measurement import (
    PEAK_MEMORY,
    format_mean_and_range,
    format_ratio,
    get_synchronized_time,
    run_interleaved,
)
from benchmarks.utils import print_table
from dualft import DualTrainer, DualTrainingArguments, load_data
from dualft.models.modeling_utils import resolve_device, supports_bf16
from dualft.training.callbacks import MallocTuningCallback

BATCH_SIZE = 32
ROWS_PER_BATCH = BATCH_SIZE // 2
WARMUP_STEPS = 2
FLOPS_PER_WEIGHT_AND_TOKEN = 6
MATMUL_REPETITIONS = 10
TRAINER_SETTINGS = {
    "per_device_train_batch_size": BATCH_SIZE,
    "num_train_epochs": 1,
    "save_strategy": "no",
    "disable_tqdm": True,
}
# The changes that dualft makes to the model, and that a TRL user could make through GPT-2's config.
GPT2_CONFIG_OVERRIDES = {"activation_function": "gelu", "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}


class ThroughputCallback(TrainerCallback):
    """Records the time at which each step ends."""

    def __init__(self):
        self.step_end_times = []

    def on_step_end(self, *args, **kwargs):
        self.step_end_times.append(get_synchronized_time())

    @property
    def sequences_per_second(self):
        """The throughput after the warm-up."""
        num_timed_steps = len(self.step_end_times) - WARMUP_STEPS
        seconds = self.step_end_times[-1] - self.step_end_times[WARMUP_STEPS - 1]
        return BATCH_SIZE * num_timed_steps / seconds


def select_rows(data, tokenizer_name, num_steps):
    """Select consecutive batches of similar length: warm-up batches at the median, then batches at even quantiles."""
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    rows = sorted(load_data(data, "train"), key=lambda row: len(tokenizer(f"{row.text} {row.frame}").input_ids))
    quantiles = [0.5] * WARMUP_STEPS + [(step + 0.5) / num_steps for step in range(num_steps)]
    selected_rows = []
    for quantile in quantiles:
        start = int(quantile * (len(rows) - ROWS_PER_BATCH))
        selected_rows += rows[start : start + ROWS_PER_BATCH]
    return selected_rows


def count_distinct_prefixes(examples):
    """Count the positions that prefix-tree packing has to compute for a batch."""
    prefixes = set()
    for example in examples:
        prefixes.update(example.tokens[:end] for end in range(1, len(example.tokens)))
    return len(prefixes)


def measure_dualft(base_model, rows):
    """Measure the throughput, and the arithmetic rate of the layers' matrix products.

    The trainer shuffles its rows, so it warms up on the timed rows, and continues into a second epoch.
    """
    throughput = ThroughputCallback()
    num_steps = len(rows) // ROWS_PER_BATCH
    timed_rows = rows[WARMUP_STEPS * ROWS_PER_BATCH :]
    token_counts = []
    with tempfile.TemporaryDirectory() as output_directory:
        args = DualTrainingArguments(
            output_directory, tagger="none", generation_share=1, no_tuning=True, max_steps=num_steps, **TRAINER_SETTINGS
        )
        trainer = DualTrainer(base_model, args, train_dataset=timed_rows, callbacks=[throughput])
        data_collator = trainer.data_collator

        def count_and_collate(examples):
            token_counts.append(count_distinct_prefixes(examples))
            return data_collator(examples)

        trainer.data_collator = count_and_collate
        trainer.train()

    tokens_per_sequence = statistics.mean(token_counts[WARMUP_STEPS:num_steps]) / BATCH_SIZE
    weight_count = trainer.model.num_parameters(exclude_embeddings=True)
    flops_per_sequence = FLOPS_PER_WEIGHT_AND_TOKEN * weight_count * tokens_per_sequence
    return {
        "throughput": throughput.sequences_per_second,
        "gflops": throughput.sequences_per_second * flops_per_sequence / 1e9,
    }


def measure_trl(base_model, rows, override_config):
    # Imported here, so that the other systems run without these packages.
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    examples = []
    for row in rows:
        examples.append({"prompt": f"{row.text} <NLU>", "completion": str(row.frame)})
        examples.append({"prompt": f"{row.frame} <NLG>", "completion": f" {row.text}"})
    dataset = Dataset.from_list(examples)
    tokenizer = AutoTokenizer.from_pretrained(base_model)
    throughput = ThroughputCallback()
    malloc_tuning = MallocTuningCallback()
    with tempfile.TemporaryDirectory() as output_directory, malloc_tuning:
        dualft_args = DualTrainingArguments(output_directory)
        model_init_kwargs = None
        if override_config:
            model_init_kwargs = dict(GPT2_CONFIG_OVERRIDES)
            if dualft_args.use_cpu:
                model_init_kwargs["attn_implementation"] = "eager"
        args = SFTConfig(
            output_directory,
            train_sampling_strategy="sequential",
            use_cpu=dualft_args.use_cpu,
            bf16=dualft_args.bf16,
            gradient_checkpointing=False,
            model_init_kwargs=model_init_kwargs,
            **TRAINER_SETTINGS,
        )
        callbacks = [malloc_tuning, throughput]
        SFTTrainer(base_model, args, train_dataset=dataset, processing_class=tokenizer, callbacks=callbacks).train()
    return {"throughput": throughput.sequences_per_second}


def measure_joint_bert(encoder_name, rows):
    """JointBERT learns only one direction, so each row occurs twice in its batch."""
    device = resolve_device()
    model = JointBert(encoder_name, rows).to(device)
    if device.type == "cpu":
        model.encoder.set_attn_implementation("eager")
    batches = [batch * 2 for batch in batched(rows, ROWS_PER_BATCH)]
    throughput = ThroughputCallback()
    with MallocTuningCallback():
        for _ in model.iter_training_steps(batches, bf16=supports_bf16(device)):
            throughput.on_step_end()
    return {"throughput": throughput.sequences_per_second}


def measure_matmul():
    """Measure the fastest of several products of square matrices, in the precision of training."""
    device = resolve_device()
    size = 2048 if device.type == "cpu" else 8192
    dtype = torch.bfloat16 if supports_bf16(device) else torch.float32
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    durations = []
    for _ in range(MATMUL_REPETITIONS):
        start_time = get_synchronized_time()
        torch.matmul(matrix, matrix)
        durations.append(get_synchronized_time() - start_time)
    return {"gflops": 2 * size**3 / min(durations) / 1e9}


def benchmark_training(args):
    rows = select_rows(args.data, args.base, args.num_steps)
    systems = {"dualft": partial(measure_dualft, args.base, rows)}
    if "TRL" in args.peers:
        systems["TRL, best trainer settings"] = partial(measure_trl, args.base, rows, override_config=False)
        systems["TRL, with dualft's model changes too"] = partial(measure_trl, args.base, rows, override_config=True)
    if "JointBERT" in args.peers:
        systems["JointBERT (NLU only)"] = partial(measure_joint_bert, args.bert, rows)
    results = run_interleaved(systems | {"matmul": measure_matmul}, args.num_rounds)
    matmul_gflops = results.pop("matmul")["gflops"]
    dualft_metrics = results["dualft"]

    table_rows = []
    for name, metrics in results.items():
        throughputs = metrics["throughput"]
        speedup = "" if name == "dualft" else format_ratio(dualft_metrics["throughput"], throughputs)
        peak_memory = format_mean_and_range(metrics[PEAK_MEMORY])
        table_rows.append([name, format_mean_and_range(throughputs), speedup, peak_memory])
    print_table(["Training", "Sequences per second", "dualft's speedup", "Peak memory, GB"], table_rows)
    dualft_gflops = dualft_metrics["gflops"]
    print(
        f"dualft's layers: {format_mean_and_range(dualft_gflops)} GFLOP/s, "
        f"{format_ratio(dualft_gflops, matmul_gflops)} the machine's {format_mean_and_range(matmul_gflops)}.\n"
    )

"""Compare dualft with Rasa's DIET on the financial-demo bot (github.com/RasaHQ/financial-demo), over loopback HTTP.

Rasa 3.6 requires its own environment:

    uv venv --python 3.10 rasa-env && uv pip install --python rasa-env rasa==3.6.21 'setuptools<80'

    dualft train --data financial-demo --output_dir out/bot
    python -m benchmarks.rasa_bot train-diet out/diet.tar.gz --rasa rasa-env/bin/rasa --project financial-demo
    python -m benchmarks.rasa_bot score out/bot --project financial-demo
    python -m benchmarks.rasa_bot score out/diet.tar.gz --rasa rasa-env/bin/rasa
    python -m benchmarks.rasa_bot converse out/bot --rasa rasa-env/bin/rasa

For regex and lookup values, train with a second `--data benchmarks/rasa_bot/patterns.yml`, and score with `--patterns`.

messages.jsonl has 100 messages that a language model wrote and labeled before any parser saw them. A whole frame is the
intent and the spans of the entities that the bot annotates; nlu_fallback is correct for an off-topic message. Amounts
and dates, which the bot leaves to Duckling, are scored separately. DIET runs without a Duckling server.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rasa_bot.conversations import run_conversations
from benchmarks.rasa_bot.scoring import MESSAGES_PATH, PATTERNS_PATH, score_messages, score_patterns, score_payloads
from benchmarks.rasa_bot.servers import start_dualft_server, start_rasa_server, train_rasa_model
from benchmarks.utils import create_argument_parser

DIET_CONFIG_PATH = Path(__file__).resolve().with_name("diet.yml")


def resolve_path(text):
    return Path(text).absolute()


def parse_arguments(argv):
    parser = create_argument_parser(__doc__, "python -m benchmarks.rasa_bot")
    parser.add_argument("command", choices=["train-diet", "score", "converse"])
    parser.add_argument("model", type=resolve_path, help="a dualft checkpoint, or a Rasa model that ends in .tar.gz")
    parser.add_argument("--rasa", type=resolve_path, help="the rasa executable")
    parser.add_argument("--project", type=resolve_path, help="the bot; `score` then also checks its domain's payloads")
    parser.add_argument("--patterns", action="store_true", help="train on patterns.yml too, or score its values")
    parser.add_argument("--checkout", type=resolve_path, help="score with the dualft code in this directory")
    parser.add_argument("--messages", type=resolve_path, default=MESSAGES_PATH, help="other messages to score")
    parser.add_argument("--diet_config", type=resolve_path, default=DIET_CONFIG_PATH, help="another Rasa pipeline")
    parser.add_argument("--show_errors", action="store_true", help="print each incorrect parse")
    args = parser.parse_args(argv)

    args.is_rasa_model = args.model.name.endswith(".tar.gz")
    if args.rasa is None and (args.is_rasa_model or args.command != "score"):
        parser.error("--rasa is required")
    if args.command == "train-diet" and (args.project is None or not args.is_rasa_model):
        parser.error("train-diet requires --project, and a model path that ends in .tar.gz")
    return args


def train_diet(args):
    """Train in an empty directory, so that Rasa's cache cannot shorten the measured time."""
    with tempfile.TemporaryDirectory() as directory:
        data_directory = shutil.copytree(args.project / "data", Path(directory, "data"), copy_function=shutil.copyfile)
        data_directory.chmod(0o700)
        shutil.copyfile(args.diet_config, Path(directory, "config.yml"))
        if args.patterns:
            shutil.copyfile(PATTERNS_PATH, data_directory / PATTERNS_PATH.name)
        start_time = time.perf_counter()
        train_rasa_model(args.rasa, ["nlu"], directory, args.model)
        print(f"Training time, including startup: {time.perf_counter() - start_time:.0f} s")


def score_model(args):
    if args.is_rasa_model:
        server = start_rasa_server(args.rasa, args.model)
    else:
        server = start_dualft_server(args.model, args.checkout)
    with server as client:
        if args.patterns:
            score_patterns(client, args.show_errors)
        else:
            score_messages(client, args.messages, args.show_errors)
        if args.project is not None:
            score_payloads(client, args.project / "domain.yml")


def main(argv=None):
    args = parse_arguments(argv)
    if args.command == "train-diet":
        train_diet(args)
    elif args.command == "score":
        score_model(args)
    else:
        results = list(run_conversations(args.rasa, args.model).values())
        print(f"{results.count(True)} of {len(results)} conversations went as expected.")
        return 0 if all(results) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

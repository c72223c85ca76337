"""Finetune GPT-2, or any causal LM, to parse and generate. The arguments are those of `dualft train`.

accelerate launch recipes/finetune_gpt2.py --data atis --output_dir out/atis
"""

import sys

from dualft.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

"""Train cooperative discriminators and their weights. The arguments are those of `dualft discriminators`.

accelerate launch recipes/train_discriminators.py --data novels/ --model distilbert/distilgpt2 --output_dir out/writer
"""

import sys

from dualft.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["discriminators", *sys.argv[1:]]))

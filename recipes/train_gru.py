"""Train a pair of small GRU models by one of the thesis's methods. The arguments are those of `dualft gru`.

accelerate launch recipes/train_gru.py --data atis --method supervised --output_dir out/atis-gru
"""

import sys

from dualft.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["gru", *sys.argv[1:]]))

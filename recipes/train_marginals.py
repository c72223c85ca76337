"""Train the models of P(utterance) and P(frame). The arguments are those of `dualft marginals`.

accelerate launch recipes/train_marginals.py --data atis --output_dir out/atis-marginals
"""

import sys

from dualft.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["marginals", *sys.argv[1:]]))

"""The same as `torchlin train`. Try: python scripts/train.py --config ridge.yaml"""

import sys

from torchlin.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

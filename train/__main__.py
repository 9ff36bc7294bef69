import sys

from structured_mixers.train.cli import main

sys.exit(main())

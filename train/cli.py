"""The `structured-mixers` command."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from structured_mixers import train
from structured_mixers.train.config import presets

INTERRUPTED = 130


def _train(arguments: argparse.Namespace) -> None:
    result = train.run(arguments.config, workdir=arguments.workdir, overrides=arguments.overrides)
    for split in ("valid", "test"):
        scores = {name: value for name, value in result[split].items() if name != "targets"}
        print(f"{split}:", ", ".join(f"{name} {value:.4f}" for name, value in scores.items()))
    print(f"trivial baseline: loss {result['trivial_loss']:.4f}")
    print(f"run folder: {result['workdir']}")


def _generate(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("tokens", "temperature", "seed")}
    text = train.generate(train.load(arguments.workdir), arguments.prompt, **options)
    # Sampled control bytes would be commands to the terminal.
    printable = (c if c.isprintable() or c.isspace() else "\N{REPLACEMENT CHARACTER}" for c in text)
    print(arguments.prompt + "".join(printable))


def _demo(arguments: argparse.Namespace) -> None:
    from structured_mixers.train.demo import demo  # Only this command needs Matplotlib.

    demo(arguments.workdir, arguments.overrides)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("structured-mixers", description="Train and use the mixers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("train", help="train a model, or resume the same run")
    run.add_argument("config", metavar="PRESET_OR_FILE", help=", ".join(sorted(presets())))
    run.add_argument("overrides", nargs="*", default=[], metavar="key=value")
    run.add_argument("--workdir", type=Path, help="the run folder (default: one under runs/)")
    run.set_defaults(command=_train)

    sample = commands.add_parser("generate", help="sample text from a trained language model")
    sample.add_argument("workdir", metavar="DIR", type=Path)
    sample.add_argument("--prompt", default="", metavar="TEXT")
    sample.add_argument("--tokens", type=int, default=256, help="bytes to sample (default: 256)")
    sample.add_argument("--temperature", type=float, default=0.8, help="0 is greedy (default: 0.8)")
    sample.add_argument("--seed", type=int, default=0)
    sample.set_defaults(command=_generate)

    show = commands.add_parser("demo", help="train the three mixers on the copy task and plot")
    show.add_argument("overrides", nargs="*", default=[], metavar="key=value")
    show.add_argument("--workdir", type=Path, default=Path("runs/demo"))
    show.set_defaults(command=_demo)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    # Overrides may stand on both sides of --workdir, which one positional list cannot take.
    arguments, rest = parser.parse_known_args(argv)
    if rest and ("overrides" not in arguments or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.overrides = [*getattr(arguments, "overrides", []), *rest]
    logging.basicConfig(format="%(message)s")
    # As with `python -m`, a mixer in the current folder can be imported.
    sys.path.append(os.getcwd())
    try:
        arguments.command(arguments)
    except (train.RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0

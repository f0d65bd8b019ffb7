"""The options of the commands about this machine."""

import argparse
import re

from halftile.io.arguments import deferred, positive

_DTYPES = ("bfloat16", "float32")

_TUNE_EXAMPLES = """examples:
  halftile tune 2048x640 640x2048 -m 128 512
  halftile tune --weights HuggingFaceTB/SmolLM2-135M-Instruct
  halftile tune 1024x1024 -m 1024 --dtype float32 --unpacked --wide"""


def info(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``info`` command."""
    parser.description = "Show the CPU's features, the kernels it can run and the settings."
    parser.set_defaults(run=deferred("halftile.cli.info:run"))


def check(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``check`` command."""
    parser.description = "Run every usable kernel and back end against a float64 reference."
    parser.set_defaults(run=deferred("halftile.cli.check:run"))


def tune(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``tune`` command."""
    parser.description = "Find the fastest way to run each layer, and keep it for later programs."
    parser.epilog = _TUNE_EXAMPLES
    parser.set_defaults(run=deferred("halftile.cli.tune:run"))
    add = parser.add_argument
    add("shapes", nargs="*", type=_shape, metavar="NxK", help="a weight's outputs and inputs")
    add(
        "--weights",
        metavar="MODEL",
        help="take the shapes from a safetensors file, its index or folder, or a Hugging Face name",
    )
    add(
        "-m",
        "--rows",
        nargs="+",
        type=positive,
        default=[32, 128, 512],
        metavar="M",
        help="the rows of x; each stands for those down to half its power of two (32 128 512)",
    )
    add("--dtype", choices=_DTYPES, default=_DTYPES[0], help="of the weights (bfloat16)")
    add("--x-dtype", choices=_DTYPES, help="of x (that of the weights)")
    add("--gated", action="store_true", help="the given shapes are those of gated_linear")
    add("--unpacked", action="store_true", help="the weights will not be packed")
    add("--wide", action="store_true", help="try about two hundred GEMM configs, and not about six")


def _shape(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9]\d{0,8})[xX×,]([1-9]\d{0,8})", text)
    if not found:
        raise argparse.ArgumentTypeError(f"expected a shape such as 2048x640, got {text!r}")
    return int(found[1]), int(found[2])

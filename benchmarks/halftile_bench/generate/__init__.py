"""``halftile bench generate``: `LanguageModel` beside its peers."""

import argparse

from halftile.io.arguments import deferred
from halftile_bench import options
from halftile_bench.generate.contenders import CONTENDERS
from halftile_bench.model import sources

SUITES = ("divergence", "chat", "context", "prompt", "batch", "start")

# With GCC 12, the flags keep the stores to llama.cpp's tile configuration, without which its
# Q8_0 crashes on AMX. The exporter needs an older transformers than the benchmarks do.
PEERS_HELP = """To build llama.cpp for this CPU, and to install OpenVINO's exporter:
  CXXFLAGS="-fno-tree-dse -fno-dse" pip install --no-binary llama-cpp-python llama-cpp-python
  python -m venv exporter && exporter/bin/pip install optimum-intel
  exporter/bin/pip uninstall -y openvino-telemetry torchvision"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench generate`` command."""
    parser.description = "Time LanguageModel beside llama.cpp, OpenVINO GenAI and transformers."
    parser.epilog = f"""examples:
  halftile bench generate --quick
  halftile bench generate gemma3-1b --suite chat prompt

{PEERS_HELP}"""
    parser.set_defaults(run=deferred("halftile_bench.generate.command:main"))
    parser.add_argument(
        "name",
        nargs="?",
        metavar="NAME",
        help="a language model's Hugging Face name or folder, or a configuration with random "
        f"weights: {', '.join(sources.RANDOM)} (default: {sources.SMOLLM2}, and gemma3-tiny with "
        "--quick)",
    )
    options.add_common(parser, SUITES, CONTENDERS)
    add_generation_options(parser)


def add_generation_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--new-tokens", type=options.positive, metavar="N", help="the most tokens in an answer"
    )
    parser.add_argument(
        "--converted",
        "--gguf",
        metavar="FOLDER",
        help="keep this model's files for llama.cpp and OpenVINO here, between runs",
    )
    parser.add_argument(
        "--optimum-cli",
        default="optimum-cli",
        metavar="PROGRAM",
        help="OpenVINO's exporter, such as exporter/bin/optimum-cli (the one on PATH)",
    )

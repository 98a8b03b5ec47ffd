"""`python -m kernmill_runtime BUNDLE -- COMMAND`: runs a command with its Triton kernels served."""

import argparse
import os
import signal
import sys

from .errors import KernmillError
from .serving.lookup import Bundle
from .serving.startup import environment_with

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # as in a shell


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "python -m kernmill_runtime",
        usage="%(prog)s [--strict] [--sha256 DIGEST] BUNDLE -- COMMAND...",
        description="Runs a command, and launches the Triton kernels of all its Python processes "
        "from a bundle.",
    )
    parser.add_argument("bundle", metavar="BUNDLE", help="a folder, an archive or an archive's URL")
    parser.add_argument("--strict", action="store_true", help="a miss raises, and is not compiled")
    parser.add_argument("--sha256", metavar="DIGEST", help="that of the archive")
    split = words.index("--") if "--" in words else len(words)
    options, extra = parser.parse_known_args(words[:split])
    if not (command := words[split + 1 :]):
        parser.error("give the command after `--`, as in: generated/bundle -- python train.py")
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    try:
        bundle = Bundle(options.bundle, options.sha256)
    except KernmillError as error:
        parser.exit(2, f"error: {error}\n")
    arguments = [bundle.path, "error" if options.strict else "jit", None, command]
    environment = environment_with(f"{__package__}.serving.server:start", arguments)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which exec would keep
        signal.signal(ignored, signal.SIG_DFL)
    try:  # The command takes this process's place, so its status and signals need no passing on.
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        print(f"error: cannot run {command[0]!r}: {error.args[-1]}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""The entry point: parses the arguments, runs the module named after the command, and maps errors to exit codes."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
lazy from http.client import HTTPException

lazy from httpx2 import HTTPError

from .arguments import parse_arguments
from .startup import defer_imports

_ERROR_STATUS = 1
_INTERRUPT_STATUS = 130
_LAZY_COMMANDS = ("serve", "suggest")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments, and return its exit status."""
    args = parse_arguments(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8 in every locale.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # huggingface_hub would log two lines for each retry.
    try:
        with defer_imports() if args.command in _LAZY_COMMANDS else nullcontext():
            import_module("." + args.command.replace("-", "_"), __package__).run(args)
    except BrokenPipeError:  # as under `| head`; without a new stdout, the flush at exit would raise it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return _INTERRUPT_STATUS
    except Exception as error:
        if (message := _format_expected_error(error)) is None:
            raise
        print(f"rejoinder: error: {' '.join(message.splitlines())}", file=sys.stderr)
        return _ERROR_STATUS
    return 0


def _format_expected_error(error: Exception) -> str | None:
    """Return the message for invalid input or a failed I/O operation, and `None` for a bug."""
    if isinstance(error, ValueError | OSError):
        return str(error)
    # The Hub's HTTP client doesn't raise `OSError`, and huggingface_hub and datasets wrap its errors in other types.
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, HTTPError | HTTPException | ConnectionError | TimeoutError):
            return f"a network request failed ({type(cause).__name__}: {cause}); check the connection and try again"
        cause = cause.__cause__ or cause.__context__
    return None

"""Runs an example's `main` as a command."""

import os
import sys

BROKEN_PIPE_STATUS = 141
"""What a shell reports for a program that SIGPIPE ended."""


def run_main(main):
    """Call `main`, with no traceback for invalid data or for a reader such as `head` that exits."""
    try:
        main()
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again at exit, and would report the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(BROKEN_PIPE_STATUS)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")

"""The console script runs a command, and prints an expected error as one message."""

import sys

from prowl.imports import NEEDS_WSL, own_packages


def main() -> None:
    if sys.platform == "win32":
        sys.exit(f"Error: {NEEDS_WSL}")
    with own_packages():
        from infra.allocator import keep_freed_memory
        from prowl.cli.app import app
        from prowl.errors import EXPECTED, exit_code, shortage

        keep_freed_memory()
        try:
            app()
        except Exception as error:
            if message := shortage(error):
                sys.exit(f"Error: {message}")
            if not isinstance(error, EXPECTED):
                raise
            print("Error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
            sys.exit(exit_code(error))

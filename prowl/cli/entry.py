"""The console script."""

import sys

from prowl.imports import own_packages


def main() -> None:
    with own_packages():
        from prowl.cli.app import app
        from prowl.errors import EXPECTED, exit_code

        try:
            app()
        except EXPECTED as error:
            print("Error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
            sys.exit(exit_code(error))

"""This package reads a table in batches, whatever its format."""

from pathlib import Path

from prowl.captures import limits
from prowl.captures.tables import vectors
from prowl.captures.tables.base import Table, open_bytes
from prowl.captures.tables.delimited import DelimitedTable
from prowl.captures.tables.json_lines import JsonLinesTable
from prowl.captures.tables.parquet import ParquetTable
from prowl.captures.tables.text import open_text
from prowl.config.text_files import detect_encoding
from prowl.errors import BadCaptures

_OTHERS = {b"PK\x03\x04": "a workbook or a zip archive", b"\xd0\xcf\x11\xe0": "a workbook", b"\x89HDF": "an HDF5 file"}


def open_table(path: Path, encoding: str | None = None) -> Table:
    """Opens a table. Its content decides the format, and not its name."""
    with open_bytes(path) as file:
        start = file.read(limits.ENCODING_BYTES)
    magic = start[:4]
    if magic == b"PAR1":
        return ParquetTable(path)
    if magic in _OTHERS:
        raise BadCaptures(f"{path} is {_OTHERS[magic]}. Save it as CSV, JSON Lines or Parquet.")
    encoding = encoding or detect_encoding(start)
    with open_text(path, encoding) as text:
        head = text.read(4096).lstrip("\ufeff \t\n")
    if not head:
        raise BadCaptures(f"{path} is empty.")
    if "\0" in head:
        raise BadCaptures(f"{path} isn't CSV, JSON Lines or Parquet.")
    if head.startswith("[") and head[1:].lstrip().startswith("{"):
        raise BadCaptures(f"{path} is one JSON list. Save it as JSON Lines, with an object on each line.")
    below = head.split("\n")[1:-2]  # A stray first line of a JSON Lines file is then named.
    if head.startswith("{") or (below and all(line.startswith('{"') and line.endswith("}") for line in below)):
        return JsonLinesTable(path, encoding)
    table = DelimitedTable(path, encoding)
    lengths = vectors.sizes(table.columns, table.first_rows)
    return vectors.VectorTable(table, lengths) if lengths else table

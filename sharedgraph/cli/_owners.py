"""Reads an owners file: a table of thread ids and their owners, in any form that a spreadsheet saves."""

import codecs
import csv
import io
import re
from pathlib import Path

from sharedgraph.errors import ConfigError
from sharedgraph.porting.renames import snake_case

_SEPARATORS = ",;\t|"
# What a spreadsheet makes of a long numeric id. Two users' ids may have become the same.
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d+")


def read_owners(path: str) -> dict[str, dict[str, str]]:
    """Each thread's owner, such as `{"t1": {"user_id": "ann"}}`. An empty cell gives no key."""
    rows = _read_rows(path)
    header = [_key(name) for name in rows[0][1]] if rows else []
    names = [name for name in header if name]
    if "thread_id" not in names or len(set(names)) < max(2, len(names)):
        raise ConfigError(f"{path} must begin with a header such as thread_id,user_id, not {header}.")
    owners: dict[str, dict[str, str]] = {}
    for number, row in rows[1:]:
        where = f"Line {number} of {path}"
        if len(row) < len(header) or any(row[len(header) :]):
            raise ConfigError(f"{where} has {len(row)} cells, but the header has {len(header)}.")
        owner = {name: cell for name, cell in zip(header, row, strict=False) if cell}
        if "" in owner:
            raise ConfigError(f"{where} has a cell in a column with no name.")
        if rounded := next(filter(_ROUNDED.fullmatch, row), None):
            raise ConfigError(
                f"{where} has {rounded}, an id that a spreadsheet has rounded. Format its column as text."
            )
        if "thread_id" not in owner:
            raise ConfigError(f"{where} has no thread_id.")
        if owners.setdefault(owner.pop("thread_id"), owner) != owner:
            raise ConfigError(f"{where} gives its thread a second owner.")
    return owners


def _read_rows(path: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, each with its line number. The header has no empty cells at its end."""
    data = Path(path).read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
        text = re.sub(r"\Asep=.(?=[\r\n])", "", text)  # Excel's hint. The header shows the separator too.
        first_line = "".join(text.strip().splitlines()[:1])
        separator = max(_SEPARATORS, key=first_line.count)
        table = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
        )
        rows = [(table.line_num, [cell.strip() for cell in row]) for row in table if "".join(row).strip()]
    except (UnicodeDecodeError, csv.Error) as error:
        # Guessing a legacy encoding could change an id, and give its thread to nobody.
        raise ConfigError(f"Cannot read {path} as CSV in UTF-8: {error}.") from error
    while rows and not rows[0][1][-1]:
        rows[0][1].pop()
    return rows


def _key(heading: str) -> str:
    """`User ID` is a heading for `user_id`, whereas `userId` may be the very key."""
    key = snake_case(heading).replace(" ", "_")
    if key == "thread_id" or " " in heading or heading[:1].isupper():
        return key
    return heading

"""Output in which text from upstream stays text: for a terminal, Markdown and GitHub Actions."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from vllm_compat._audit.ranges import span

#: Row -> one cell for each column.
Rows = Mapping[str, Sequence[str]]
_MARKUP = re.compile(r"[\\`*_\[\]()|~#!$]")
_NAME = re.compile(r"`(\w[\w.: -]*)`(?!`)", re.ASCII)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;", "\n": " "})


def plain(text: str) -> str:
    """Text with its control and direction characters made visible. Newlines stay."""
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    # A CI runner obeys the first anywhere in a log line, and the second at its start.
    return re.sub(r"(?m)^(\s*):(?=:)", r"\1\\:", text.replace("##[", "##\\["))


def one_line(text: str) -> str:
    return plain(text.replace("\n", "\\n"))


def with_names(text: str, escape: Callable[[str], str], code: str) -> str:
    """Escaped text, in which each plain name between backticks is put into the template `code`."""
    parts = _NAME.split(text)
    parts[::2] = map(escape, parts[::2])
    parts[1::2] = map(code.format, parts[1::2])
    return "".join(parts)


def prose(text: str) -> str:
    return with_names(text, markdown, "`{}`")


def markdown(text: str) -> str:
    """Text for a Markdown paragraph or table cell: no markup, HTML, links or mentions."""
    escaped = _MARKUP.sub(r"\\\g<0>", plain(text)).translate(_ENTITIES)
    return escaped.replace("://", ":&#8203;//").replace("www.", "www&#8203;.")


def code_block(text: str, language: str = "") -> str:
    """A fenced block that its content cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{plain(text)}\n{fence}"


def annotation(
    level: str, message: str, *, title: str = "", file: str | None = None, line: int | None = None
) -> str:
    """A GitHub Actions workflow command. `level` is error, warning or notice."""

    def data(text: str) -> str:
        return plain(text).replace("%", "%25").replace("\n", "%0A")

    properties = ",".join(
        f"{key}={data(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in {"file": file, "line": line, "title": title}.items()
        if value
    )
    return f"::{level} {properties}::{data(message)}"


def _columns(corner: str, labels: Sequence[str], rows: Rows) -> list[list[str]]:
    """The grid column by column. In a wide one, equal neighbours become one column."""
    cells = [[row[index] for row in rows.values()] for index in range(len(labels))]
    runs = groupby(range(len(labels)), key=lambda i: cells[i] if len(labels) > 6 else i)
    merged = [list(run) for _, run in runs]
    return [[corner, *rows], *([span([labels[i] for i in run]), *cells[run[0]]] for run in merged)]


def grid(corner: str, labels: Sequence[str], rows: Rows) -> str:
    """An aligned table for a terminal, in several blocks if it is too wide for one."""
    padded = []
    for column in _columns(corner, labels, rows):
        column = [plain(cell).replace("\n", " ") for cell in column]
        padded.append([cell.ljust(max(map(len, column)) + 2) for cell in column])
    width = shutil.get_terminal_size((120, 24)).columns
    blocks = [[padded[0]]]
    for column in padded[1:]:
        if len(blocks[-1]) > 1 and sum(len(c[0]) for c in (*blocks[-1], column)) > width:
            blocks.append([padded[0]])
        blocks[-1].append(column)
    return "\n\n".join(
        "\n".join("".join(row).rstrip() for row in zip(*block, strict=True)) for block in blocks
    )


def markdown_grid(corner: str, labels: Sequence[str], rows: Rows) -> str:
    columns = _columns(corner, labels, rows)
    lines = [" | ".join(map(markdown, row)) for row in zip(*columns, strict=True)]
    lines.insert(1, " | ".join(["---"] * len(columns)))
    return "\n".join(f"| {line} |" for line in lines)

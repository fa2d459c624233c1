"""Column headings copied to a table's cells, so that a phone can show each row as a card."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

# These read the templates' own output. Users' text is escaped by then, so it cannot pass for a tag.
_TABLE = re.compile(r"<thead>(.*?)</thead>(.*?)</table>", re.DOTALL)
_ROW = re.compile(r"<tr\b.*?</tr>", re.DOTALL)
_CELL = re.compile(r"<(t[hd])\b([^>]*)>(.*?)</\1>", re.DOTALL)


def with_labelled_cells(page: str) -> str:
    """The page with a `data-label` on each data cell: the headings that stand above it."""

    def labelled(table: re.Match[str]) -> str:
        body = _ROW.sub(partial(_labelled_row, _labels(table[1])), table[2])
        return f"<thead>{table[1]}</thead>{body}</table>"

    return _TABLE.sub(labelled, page)


def _span(cell: re.Match[str], way: str) -> int:
    found = re.search(rf'{way}span="(\d+)"', cell[2])
    return int(found[1]) if found else 1


def _labels(head: str) -> dict[int, list[str]]:
    labels, taken = defaultdict[int, list[str]](list), set[tuple[int, int]]()
    for line, row in enumerate(_ROW.findall(head)):
        column = 0
        for cell in _CELL.finditer(row):
            while (line, column) in taken:
                column += 1
            text = " ".join(re.sub(r"<[^>]*>", " ", cell[3]).replace('"', "&#34;").split())
            for place in range(column, column + _span(cell, "col")):
                labels[place] += [text] if text else []
                taken.update((line + down, place) for down in range(_span(cell, "row")))
    return labels


def _labelled_row(labels: dict[int, list[str]], row: re.Match[str]) -> str:
    places = _places(row[0])

    def labelled(cell: re.Match[str]) -> str:
        label = ": ".join(labels[next(places)])
        if cell[1] == "td" and re.sub(r"<[^>]*>", "", cell[3]).strip() == "–":
            return f"<td{cell[2]} data-blank>{cell[3]}</td>"
        if cell[1] == "th" or not label or not cell[3].strip():
            return cell[0]
        return f'<td{cell[2]} data-label="{label}">{cell[3]}</td>'

    return _CELL.sub(labelled, row[0])


def _places(row: str) -> Iterator[int]:
    column = 0
    for cell in _CELL.finditer(row):
        yield column
        column += _span(cell, "col")

"""Markdown tables, printed a row at a time."""

import contextlib
from collections.abc import Iterator, Sequence

Cell = str | float | bool | None


def show(cell: Cell) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bool):
        return "yes" if cell else "**no**"
    if isinstance(cell, str):
        return " ".join(cell.replace("|", r"\|").split())
    return f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:.3g}"


def print_cells(cells: Sequence[Cell]) -> None:
    print("|", " | ".join(map(show, cells)), "|", flush=True)


class Report:
    def __init__(self) -> None:
        self.rows: list[dict[str, Cell]] = []
        self.failed = False
        self._title = ""
        self._columns: Sequence[str] = ()
        self._started = False

    def table(self, title: str, columns: Sequence[str]) -> None:
        """Begins a table, which is printed only if it gets a row."""
        self._title, self._columns, self._started = title, columns, False

    def add(self, *cells: Cell) -> None:
        if not self._started:
            print(f"\n## {self._title}\n")
            print_cells(self._columns)
            print_cells(["---"] * len(self._columns))
            self._started = True
        print_cells(cells)
        self.rows.append({"table": self._title, **dict(zip(self._columns, cells, strict=True))})

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Turns a failure into a row, so that the run goes on."""
        try:
            yield
        except Exception as error:
            self.failed = True
            blanks = [None] * (len(self._columns) - 3)
            self.add(name, *blanks, f"FAILED: {str(error)[:400] or type(error).__name__}", False)

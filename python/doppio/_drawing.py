"""A net in a notebook: Graphviz's drawing where that can be had, else a table."""

import html
import subprocess
from collections.abc import Sequence

from doppio import _core

MOST_DRAWN = 1000
MOST_LISTED = 200
SECONDS_TO_DRAW = 20


def _table(operators: Sequence[_core.Operator], why: str) -> str:
    def row(tag: str, *cells: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = [row("th", "", "Operator", "Inputs", "Outputs")]
    for index, op in enumerate(operators[:MOST_LISTED]):
        rows.append(row("td", str(index), op.type, ", ".join(op.inputs), ", ".join(op.outputs)))
    if len(operators) > MOST_LISTED:
        rows.append(row("td", "", f"and {len(operators) - MOST_LISTED} more", "", ""))
    return f"<table>{''.join(rows)}</table><p>Not drawn: {html.escape(why)}</p>"


def show(net: _core.Net) -> dict[str, str]:
    operators = net.operators()
    why = f"it has more than {MOST_DRAWN} operators."
    if len(operators) <= MOST_DRAWN:
        try:
            drawn = subprocess.run(
                ["dot", "-Tsvg"],
                input=net.dot(),
                encoding="utf-8",
                capture_output=True,
                timeout=SECONDS_TO_DRAW,
                check=True,
            )
            return {"image/svg+xml": drawn.stdout}
        except FileNotFoundError:
            why = "install Graphviz, for its `dot`."
        except (_core.Error, OSError, subprocess.SubprocessError) as error:
            why = str(error)
    return {"text/html": _table(operators, why)}

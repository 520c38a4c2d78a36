"""Starts the programs inside the package, without the time that importing it would take."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    program = Path(__file__).parent / "doppio/bin" / Path(sys.argv[0]).resolve().name
    os.execv(program, [program.name, *sys.argv[1:]])

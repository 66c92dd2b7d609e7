"""Tables and sentences. Text goes out as it is, never as markup."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tensorcore._models.text import printable


def say(line: str = "", style: str = "", wrap: bool = False) -> None:
    console = Console(soft_wrap=not wrap)
    with console.capture() as captured:
        console.print(Text(printable(line), style))
    # Written here, since rich would end the process on a closed pipe.
    print(*(part.rstrip() for part in captured.get().splitlines()), sep="\n")


def note(sentence: str) -> None:
    say(sentence, wrap=True)


def table(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    left: Collection[int] = (0,),
    marked: Collection[int] = (),
) -> None:
    """Columns are right-aligned unless `left` has them. A cell is never cut or folded."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column in left else padding + cell

    def line(cells: Sequence[str]) -> str:
        return "  ".join(padded(column, cell) for column, cell in enumerate(cells)).rstrip()

    if any(headings):
        say(line(headings), "bold")
        say(line(["-" * width for width in widths]), "dim")
    for number, row in enumerate(rows):
        if number in marked:
            say(line(row), "green")
        else:
            # A model may have tens of thousands of rows, and rich is slow.
            print(line(row))

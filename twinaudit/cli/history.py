"""`twinaudit history`."""

from twinaudit.cli.output import console


def history(folder: str, /, *, out: str | None = None) -> None:
    """Tabulate and plot the measures over a series of runs.

    Parameters
    ----------
    folder
        The folder that holds the runs, such as runs/NAME.
    out
        The page of plots to write, by default history.html in that folder.
    """

    from twinaudit.report.history import show_history

    show_history(console(), folder, out)

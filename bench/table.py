"""One result, and how it is printed as Markdown."""

from dataclasses import dataclass

HEADER = "| Work | coevo | Compared with | Ratio | Target | Met |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None

    def markdown(self, *, judged: bool) -> str:
        verdict = [self.target, "yes" if self.met else "**no**"]
        if not judged or self.met is None:
            verdict = ["", ""]
        return "| " + " | ".join([self.work, self.ours, self.peer, self.ratio, *verdict]) + " |"


def seconds(value: float) -> str:
    return f"{value:.2f} s"


def gigabytes(count: int) -> str:
    return f"{count / 1e9:.2f} GB"


def faster(work: str, ours: float, peer: str, theirs: float, at_least: float | None) -> Row:
    return Row(
        work,
        seconds(ours),
        f"{peer}: {seconds(theirs)}",
        f"{theirs / ours:.2f} x as fast",
        f"at least {at_least} x",
        None if at_least is None else theirs / ours >= at_least,
    )


def slower(work: str, ours: float, peer: str, theirs: float, at_most: float) -> Row:
    return Row(
        work,
        seconds(ours),
        f"{peer}: {seconds(theirs)}",
        f"{ours / theirs:.2f} x the time",
        f"at most {at_most} x",
        ours / theirs <= at_most,
    )


def memory(work: str, ours: int, peer: str, theirs: int, at_most: float) -> Row:
    return Row(
        work,
        gigabytes(ours),
        f"{peer}: {gigabytes(theirs)}",
        f"{ours / theirs:.2f} x the memory",
        f"at most {at_most:.3g} x",
        ours / theirs <= at_most,
    )

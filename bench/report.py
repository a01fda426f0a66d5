"""Turns what speed.py measured into the tables of docs/performance.md."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

BEGIN, END = "<!-- make bench writes from here -->", "<!-- to here -->"
PEER_NAMES = {"transformers": "transformers", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
ENGINE, SERVED = "visd's engine", "visd over HTTP"


class Entrant(NamedTuple):
    runtime: str
    precision: str
    keyframes: str = ""


class Scores:
    """Each round's figures for each entrant."""

    def __init__(self) -> None:
        self.rounds: dict[Entrant, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, entrant: Entrant, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self.rounds[entrant][name].append(value)

    def median(self, entrant: Entrant, figure: str) -> float | None:
        values = self.rounds.get(entrant, {}).get(figure)
        return statistics.median(values) if values else None

    def rate(self, entrant: Entrant) -> float:
        """Frames a second. A bare network counts at its best, alone or several at once."""
        rate, ms = self.median(entrant, "rate") or 0, self.median(entrant, "ms")
        return max(rate, 1e3 / ms) if ms and entrant.runtime != SERVED else rate

    def spread(self) -> float:
        """How far a round typically is from its median."""
        return statistics.mean(
            abs(value / statistics.median(values) - 1)
            for entrant, figures in self.rounds.items()
            for name, values in figures.items()
            for value in values
            if name in ("ms", "rate") and entrant.keyframes in ("", "all")
        )


def table(heads: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [heads, ["---"] * len(heads), *rows])


def ratio(ours: float | None, theirs: float | None, form: str = "{:.2f}x") -> str:
    return form.format(ours / theirs) if ours and theirs else "-"


def describe_scores(title: str, scores: Scores) -> str:
    peers = [entrant for entrant in scores.rounds if entrant.runtime in PEER_NAMES.values()]
    best_rate = max(map(scores.rate, peers), default=None)

    def bare_row(entrant: Entrant) -> list[str]:
        rate = scores.rate(entrant)
        ms = scores.median(entrant, "ms")
        return [*entrant[:2], f"{ms:.1f}", f"{rate:.1f}", ratio(rate, best_rate)]

    def served_row(entrant: Entrant) -> list[str]:
        rate, ms = scores.rate(entrant), scores.median(entrant, "ms")
        return [
            *entrant[1:],
            f"{ms:.1f}",
            ratio(ms, scores.median(Entrant(PEER_NAMES["openvino"], entrant.precision), "ms")),
            f"{rate:.1f}",
            ratio(rate, best_rate),
            ratio(rate, scores.rate(Entrant(ENGINE, entrant.precision)), "{:.0%}"),
            f"{scores.median(entrant, 'keyframe_share'):.0%}",
        ]

    bare = table(
        ["bare network", "precision", "ms alone", "frames/s", "of the best peer's rate"],
        [bare_row(entrant) for entrant in scores.rounds if entrant.runtime != SERVED],
    )
    served = table(
        [
            SERVED,
            "`keyframes`",
            "1 camera, ms",
            "of OpenVINO's time",
            "4 cameras, frames/s",
            "of the best peer's rate",
            "of the engine's rate",
            "key frames",
        ],
        [served_row(entrant) for entrant in scores.rounds if entrant.runtime == SERVED],
    )
    noise = f"On average, a round was {scores.spread():.1%} from its median."
    return "\n\n".join([f"### {title}", bare, served, noise])


def rewrite(page: Path, text: str) -> None:
    marked = re.compile(f"{BEGIN}.*{END}", re.DOTALL)
    new, count = marked.subn(lambda _: f"{BEGIN}\n\n{text}\n\n{END}", page.read_text())
    if count != 1:
        raise ValueError(f"{page} lacks the marks {BEGIN} and {END}")
    page.write_text(new)

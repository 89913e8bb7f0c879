"""A diagnosis as one HTML page, with its figures inside it. All text is escaped, and the page runs no script."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from torchlin.analysis.curves import FoldScores
from torchlin.analysis.verdict import Remedy
from torchlin.wording import number

SECTIONS = {
    "learning_curve": (
        "Learning curve",
        "Where the curves are still apart at the right, more rows will help. Where they have met, only other features "
        "or a richer model can lower the loss. A band spans the folds.",
    ),
    "regularisation": (
        "Regularisation",
        "To the left of the best alpha the model overfits, and to the right it underfits. The second panel shows each "
        "coefficient shrinking.",
    ),
    "selection": ("Selected features", "A feature that few resamples select was chosen by chance, or has a twin."),
    "degree": (
        "Polynomial degree",
        "The training loss falls with each degree. Take the degree by the validation loss.",
    ),
    "bias_variance": ("Bias, variance and noise", "More rows or a stronger penalty lower the variance alone."),
    "residuals": (
        "Residuals",
        "A bend in the mean is a shape that the model lacks. A funnel suggests the logarithm of the target, and long "
        "tails the Huber loss.",
    ),
    "classes": (
        "Errors by class",
        "A lower threshold trades precision for recall. Points off the diagonal are probabilities not to be trusted.",
    ),
    "learning_rates": ("Learning rates", "The best rate is a little below the first that is unsteady or diverges."),
}
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% } h1 { font-size: 1.3rem; overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin-top: 2rem }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { text-align: left; padding: .25rem 1.5rem .25rem 0; border-bottom: 1px solid #ddd }
#verdict { font-size: 1.15rem; padding: .8rem 1rem; background: #f2f6fa; border-left: 5px solid #0072B2 }
"""
REMEDY_TITLES, SCORE_TITLES = ("remedy", "validation loss", "how"), ("over the folds", "training", "validation")


def remedy_rows(remedies: Sequence[Remedy]) -> list[list[str]]:
    return [
        [r.action, "not tried" if r.gain is None else f"{-r.gain:+.1%} ± {r.standard_error:.1%}", r.setting or r.note]
        for r in remedies
    ]


def score_rows(scores: FoldScores) -> list[list[str]]:
    shown = [(name, sides) for name, sides in scores.summary().items() if name not in ("sse", "mse", "zero_one")]
    return [[name, *(f"{number(mean)} ± {number(spread, 3)}" for mean, spread in sides)] for name, sides in shown]


def evidence_line(evidence: dict[str, float]) -> str:
    return (
        "Mean loss on {rows} rows: {training_loss} in training and {validation_loss} in validation. A flexible model "
        "reaches {flexible_model_loss}, and a constant {constant_loss}."
    ).format(**{name: number(value) for name, value in evidence.items()})


def as_page(
    title: str,
    verdict: tuple[str, str],
    lines: Iterable[str],
    remedies: Sequence[Remedy],
    scores: FoldScores,
    figures: dict[str, tuple[bytes, str | None]],
) -> str:
    """`verdict` is the word and its reason. `figures` has a PNG image and a remark for some keys of `SECTIONS`."""
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    parts = [
        "<!doctype html>",
        f'<html lang="en"><head>{head}<style>{STYLE}</style></head><body>',
        f"<h1>{escape(title)}</h1>",
        f'<p id="verdict"><strong>{verdict[0].capitalize()}.</strong> {escape(verdict[1])}</p>',
        *(f"<p>{escape(line)}</p>" for line in lines),
        _table(REMEDY_TITLES, remedy_rows(remedies)) if remedies else "",
        "<h2>Cross-validation</h2>",
        _table(SCORE_TITLES, score_rows(scores)),
    ]
    for name, (image, remark) in figures.items():
        heading, advice = SECTIONS[name]
        parts += [
            f"<h2>{heading}</h2><p>{advice} {escape(remark or '')}</p>",
            f'<img alt="{heading}" src="data:image/png;base64,{base64.b64encode(image).decode()}">',
        ]
    return "\n".join([*parts, "</body></html>\n"])


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', titles)}{''.join(line('td', row) for row in rows)}</table>"

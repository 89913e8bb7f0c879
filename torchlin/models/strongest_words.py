"""The words of a model's text columns that move its scores most."""

import numpy as np

from torchlin.training.base import Model

WORDS, SHOWN_OUTPUTS = 10, 20


def strongest_words(model: Model) -> dict[str, dict[str, list[str]]]:
    """For each text column, the words that speak most for each class, or that raise and lower each target most.

    They are ranked per standard deviation of their feature, since the largest coefficients are those of rare words.
    """
    if (preparation := model.preparation) is None or not preparation.text_columns:
        return {}
    effects, classes = model.variables.read(), model.fitted_state.classes
    if classes is None:
        names = [f"{side} {name}" for side in ("higher", "lower") for name in preparation.target_names]
        effects = np.vstack([effects, -effects])
    else:
        names = classes.astype(str).tolist()
        effects = effects if len(effects) == len(names) else np.vstack([-effects, effects])
    found = {}
    for start, column in preparation.text_columns:
        own = effects[:, start : start + len(column.words)]
        best = np.argsort(-own, axis=1, kind="stable")[:, :WORDS]
        found[column.name] = {name: [column.words[j] for j in best[k] if own[k, j] > 0] for k, name in enumerate(names)}
    return found


def word_lines(words: dict[str, dict[str, list[str]]]) -> list[str]:
    """What `strongest_words` has found, as a summary prints it."""
    lines = []
    for column, outputs in words.items():
        shown = [f"  {output}: {', '.join(own) or '-'}" for output, own in list(outputs.items())[:SHOWN_OUTPUTS]]
        lines += ["", f'The strongest words of "{column}" for:', *shown]
        lines += [f"  and {len(outputs) - len(shown):,} more"] * (len(outputs) > len(shown))
    return lines

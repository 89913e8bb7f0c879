"""`torchlin diagnose`: a run of `train`, and then the verdict on its model."""

import json
from collections.abc import Sequence
from dataclasses import replace

from torchlin.analysis import diagnose, search_learning_rate
from torchlin.analysis.diagnosis import Diagnosis
from torchlin.analysis.page import REMEDY_TITLES, SCORE_TITLES, evidence_line, remedy_rows, score_rows
from torchlin.analysis.style import as_png
from torchlin.atomic import write_atomically
from torchlin.cli.commands.train import Finished, training
from torchlin.cli.config import read_config
from torchlin.cli.output import progress, say, shell_path, show_table
from torchlin.cli.run_folder import DIAGNOSIS, PAGE

# Around a learning rate that the config sets, and short enough to cost about as much as the run.
RATE_FACTORS, RATE_EPOCHS = (0.01, 0.1, 1, 10, 100), 10


def run(arguments: Sequence[str]) -> int:
    with training(read_config(arguments, "torchlin diagnose"), alone=True) as done:
        _diagnose(done)
    return 0


def _diagnose(done: Finished) -> None:
    seed, rate = done.data.seed or 0, done.model.settings.lr
    with progress("Diagnosing") as report:
        diagnosis = diagnose(done.model, done.data, seed=seed, progress=lambda share, step: report(0.8 * share, step))
        if rate is not None and not done.model.exact:
            report(0.8, "learning rates")
            rates = [rate * factor for factor in RATE_FACTORS]
            search = search_learning_rate(done.model, done.data, rates=rates, epochs=RATE_EPOCHS, seed=seed)
            diagnosis = replace(diagnosis, learning_rates=search)
        report(0.9, "figures")
        _write(diagnosis, done)
    _show(diagnosis, done)


def _write(diagnosis: Diagnosis, done: Finished) -> None:
    images = {name: as_png(figure) for name, figure in diagnosis.figures().items()}
    title = f"{done.summary['loss']} model of {', '.join(done.summary['target'])}, from {done.data.source_name}"
    write_atomically(done.folder / PAGE, diagnosis.page(images, title).encode())
    write_atomically(done.folder / DIAGNOSIS, json.dumps(diagnosis.to_dict(), indent=2, ensure_ascii=False).encode())
    for name, image in images.items():
        done.logger.log_png(f"diagnosis/{name}", image)
    lines = [f"{diagnosis.verdict.capitalize()}. {diagnosis.reason}", evidence_line(diagnosis.evidence)]
    done.logger.log_lines("diagnosis/verdict", lines + ["   ".join(row) for row in remedy_rows(diagnosis.remedies)])
    done.logger.finalize("success")


def _show(diagnosis: Diagnosis, done: Finished) -> None:
    say()
    show_table(SCORE_TITLES, score_rows(diagnosis.cross_validation))
    say()
    say(f"Verdict: {diagnosis.verdict}. {diagnosis.reason}", "bold")
    convergence = diagnosis.optimiser and diagnosis.optimiser.message
    for line in (evidence_line(diagnosis.evidence), convergence, *diagnosis.notes):
        say(line or "")
    if search := diagnosis.learning_rates:
        say(f"Over {RATE_EPOCHS} epochs, the best of {len(search.rates)} learning rates was {search.best:g}.")
    if diagnosis.remedies:
        say()
        show_table(REMEDY_TITLES, remedy_rows(diagnosis.remedies), words=True)
    say()
    say(f"Page:     {shell_path(done.folder / PAGE)}")
    say(f"Figures:  tensorboard --logdir {shell_path(done.folder.parent)}")

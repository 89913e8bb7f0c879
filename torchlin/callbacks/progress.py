"""Progress by the epoch. A bar per batch would cost more than a linear model's batch does."""

import time

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

COLUMNS = ("loss/train", "loss/val", "objective/value", "objective/gap")
LONGEST_SILENCE = 10.0  # seconds


class EpochProgress(ProgressBar):
    """Prints a line for epochs 1, 2, 5, 10, 20, 50 and so on, and for the last. A terminal also gets a moving bar."""

    def __init__(self) -> None:
        super().__init__()
        self.is_enabled = True
        self._bar: Progress | None = None

    def enable(self) -> None:
        self.is_enabled = True

    def disable(self) -> None:
        self.is_enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.is_enabled:
            return
        console = Console(markup=False, highlight=False, soft_wrap=True)
        parts = TextColumn("epoch"), MofNCompleteColumn(), BarColumn(), TimeElapsedColumn()
        self._bar = Progress(*parts, console=console, transient=True, refresh_per_second=4)
        has_total = (trainer.max_epochs or 0) > 0 and not getattr(pl_module, "exact", False)
        self._task = self._bar.add_task("", total=trainer.max_epochs if has_total else None)
        self._columns: list[str] = []
        self._shown_epoch, self._shown_time = trainer.current_epoch, time.monotonic()
        if console.is_terminal:
            self._bar.start()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # An epoch's metrics are complete only after the callbacks' `on_train_epoch_end`.
        if self._bar is None:
            return
        self._bar.update(self._task, completed=trainer.current_epoch)
        is_round = str(trainer.current_epoch).rstrip("0") in ("1", "2", "5")
        if is_round or time.monotonic() - self._shown_time > LONGEST_SILENCE:
            self._print_line(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._print_line(trainer)
        self._close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close()

    def _print_line(self, trainer: Trainer) -> None:
        if self._bar is None or trainer.current_epoch == self._shown_epoch:
            return
        logged = trainer.callback_metrics
        # A solver may have no bound on its gap in its first epochs.
        has_gap = "objective/value" in logged
        columns = [name for name in COLUMNS if name in logged or (name == "objective/gap" and has_gap)]
        if columns != self._columns:
            self._columns = columns
            self._bar.console.print("epoch" + "".join(f"{name:>17}" for name in columns), style="bold")
        values = "".join(f"{float(logged[name]):>17.6g}" if name in logged else f"{'-':>17}" for name in columns)
        self._bar.console.print(f"{trainer.current_epoch:>5}{values}")
        self._shown_epoch, self._shown_time = trainer.current_epoch, time.monotonic()

    def _close(self) -> None:
        if self._bar is not None and self._bar.live.is_started:
            self._bar.stop()
        self._bar = None

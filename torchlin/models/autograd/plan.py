"""How many steps a run will take, and on how many rows each."""

import math
from dataclasses import dataclass

from lightning.pytorch import Trainer

USUAL_EPOCHS = 100


@dataclass(frozen=True)
class Plan:
    rows: int
    batch_size: int
    batches: int
    """Per epoch."""
    accumulated: int
    """Batches per step."""
    steps: float
    """In the whole run. Infinite if no end is set."""

    @classmethod
    def alone(cls, rows: int, batch_size: int, epochs: int) -> "Plan":
        batches = math.ceil(rows / batch_size)
        return cls(rows, min(batch_size, rows), batches, 1, batches * epochs)

    @classmethod
    def under(cls, trainer: Trainer, rows: int, batch_size: int, max_iter: int | None) -> "Plan":
        batches = trainer.num_training_batches
        batches = int(batches) if math.isfinite(batches) else math.ceil(rows / batch_size)
        accumulated = trainer.accumulate_grad_batches
        epochs = min(_limit(trainer.max_epochs), _limit(max_iter))
        steps = min(epochs * math.ceil(batches / accumulated), _limit(trainer.max_steps))
        return cls(rows, min(batch_size, rows), batches, accumulated, max(steps, 1))

    @property
    def epoch_steps(self) -> int:
        return math.ceil(self.batches / self.accumulated)

    @property
    def step_rows(self) -> int:
        return min(self.batch_size * self.accumulated, self.rows)

    def remaining(self, step: int) -> float:
        """Falls in a straight line from 1 at the first step to nearly 0 at the last. With no end it falls as 1/step."""
        if math.isinf(self.steps):
            return 1 / (1 + 10 * step / (USUAL_EPOCHS * self.epoch_steps))
        return max(self.steps - step, 1) / self.steps


def _limit(value: int | None) -> float:
    return math.inf if value is None or value < 0 else value

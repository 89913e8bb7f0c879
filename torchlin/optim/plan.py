"""How many steps a run will take, and on how many rows each."""

import math
from dataclasses import dataclass

USUAL_EPOCHS = 100


@dataclass(frozen=True)
class Plan:
    """An epoch has `batches` of `batch_size` rows, and a step takes the gradient of `accumulated` batches."""

    rows: int
    batch_size: int
    batches: int
    accumulated: int = 1
    max_epochs: float = math.inf
    max_steps: float = math.inf

    @property
    def epoch_steps(self) -> int:
        return math.ceil(self.batches / self.accumulated)

    @property
    def steps(self) -> float:
        """The number of steps in the whole run, which is infinite if no end is set."""
        return max(min(self.max_epochs * self.epoch_steps, self.max_steps), 1)

    @property
    def step_rows(self) -> int:
        return min(self.batch_size * self.accumulated, self.rows)

    def remaining(self, step: int) -> float:
        """Falls in a straight line from 1 at the first step to nearly 0 at the last. With no end it falls as 1/step."""
        if math.isinf(steps := self.steps):
            return 1 / (1 + 10 * step / (USUAL_EPOCHS * self.epoch_steps))
        return max(steps - step, 1) / steps

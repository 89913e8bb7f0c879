"""The default optimizer: mini-batch steps, preconditioned by the curvature of J."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.data.loaders import Batch
from torchlin.models.autograd.curvature import row_curvature, stable_rate
from torchlin.models.autograd.method import Method
from torchlin.models.autograd.options import Options
from torchlin.models.autograd.plan import Plan
from torchlin.models.head import LinearHead
from torchlin.objective.arrays import to_numpy
from torchlin.solvers.problem import Point, Problem
from torchlin.solvers.quadratic import minimise_quadratic


class Tuned(Method):
    def __init__(self, head: LinearHead, problem: Problem, plan: Plan, options: Options) -> None:
        super().__init__(head, problem, plan, options)
        self.proximal = options.proximal and problem.penalty.has_l1
        self.optimizer = torch.optim.SGD(head.parameters(), lr=0.0)
        self.optimizer.register_step_post_hook(self._step)
        self.steps, self.share, self.damping = 0, 0.0, 0.01
        self.slope = problem.zeros()
        self._open()

    def _open(self) -> None:
        problem, rows = self.problem, self.problem.rows
        self.start = problem.evaluate(self.head.solver_weights())
        self.weights, self.pull, self.time = self.start.weights.copy(), problem.zeros(), 0.0
        if rows.width > 1000:
            self.matrix, self.inverse = None, stable_rate(problem, self.plan.step_rows) * self.plan.epoch_steps
            return
        curvature = row_curvature(problem, self.weights, self.damping)
        ridge = np.diag(problem.penalty.l2 + 1e-9 * float(curvature.max()))
        self.matrix = np.stack([rows.gram(curvature[:, j]) + ridge for j in range(problem.outputs)])
        self.inverse = np.linalg.inv(self.matrix)

    def for_lightning(self, validates: bool) -> Any:
        return self.optimizer

    def steer(self, objective: Tensor, batch: Batch) -> Tensor:
        self.share = len(batch.x) * self.plan.accumulated / self.plan.rows
        return objective

    def _step(self, *hook_arguments: Any) -> None:
        head = self.head
        gradient = np.column_stack([to_numpy(p.grad) for p in head.parameters()]) / to_numpy(head.target_scale)[:, None]
        self.lr = self.plan.remaining(self.steps) * min(self.share, 1.0)
        self.steps, self.time = self.steps + 1, self.time + self.lr
        self.pull += self.lr * gradient
        gradient = self.lr * (gradient + self.slope)
        self.weights -= self.inverse * gradient if self.matrix is None else (self.inverse @ gradient[..., None])[..., 0]
        head.store_weights(self.weights)

    def review(self, whole: bool) -> Point:
        problem, start = self.problem, self.start
        if self.proximal:
            l1, self.weights = self.time * problem.penalty.l1, start.weights.copy()
            if self.matrix is None:
                free = start.weights - self.inverse * self.pull
                self.weights = free - free.clip(-self.inverse * l1, self.inverse * l1)
                self.slope = (free - self.weights) / (self.inverse * self.time)
            else:
                for j, matrix in enumerate(self.matrix):
                    minimise_quadratic(matrix, self.pull[j], l1, self.weights[j])
                    self.slope[j] = -(self.pull[j] + matrix @ (self.weights[j] - start.weights[j])) / self.time
            self.head.store_weights(self.weights)
        point = problem.evaluate(self.head.solver_weights())
        if whole:
            self.damping = min(self.damping * (0.5 if point.objective <= start.objective else 3), 10)
            if not point.objective <= 1.1 * start.objective:
                self.head.store_weights(start.weights)
                point = start
            self._open()
        return point

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "damping": self.damping, "slope": self.slope}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.damping, self.slope = state["steps"], state["damping"], state["slope"]
        self._open()

"""Cross-validation of ridge, in each fold of which one decomposition serves every α and every target."""

import numpy as np

from torchlin.objective.arrays import to_numpy
from torchlin.problem.eigenbasis import Eigenbasis, is_ridge, is_wide
from torchlin.problem.kernel import BLOCK, KernelRidge
from torchlin.problem.scaling import Standardisation
from torchlin.rows import Rows
from torchlin.selection.folds import Fold
from torchlin.selection.leave_one_out import OutOfReach, summed_over_chunks
from torchlin.solvers import Problem


def ridge_fold_losses(
    standardisation: Standardisation, problem: Problem, folds: list[Fold], alphas: np.ndarray
) -> np.ndarray:
    """The validation losses, of shape (targets, α, folds). `problem` is what `standardisation` makes of all rows."""
    rows, outputs, wide, losses = problem.rows, problem.outputs, is_wide(problem.rows), []
    for fold in folds:
        train, own = rows.reweighted(fold.train[rows.shard]), problem
        if not wide or standardisation.standardize or not _is_central(problem, train):
            own = standardisation.problem_of(train, np.zeros(outputs), np.ones(outputs)).problem
            if not is_ridge(own):
                raise OutOfReach
        share = to_numpy(rows.reweighted(fold.test[rows.shard]).share)
        found = KernelRidge(own.row_kernel, train).losses(share, alphas) if wide else None
        if found is None:
            eigenbasis = Eigenbasis.of_kernel(own.row_kernel, train) if wide else Eigenbasis.of(own)
            found = _held_out_losses(eigenbasis, share, alphas)
        losses.append(found)
    return np.transpose(losses)


def _is_central(problem: Problem, train: Rows) -> bool:
    """Whether the products of all rows keep their digits when centred on these. A held-out outlier prevents that."""
    kernel, share = problem.row_kernel, to_numpy(train.share)
    return bool(share @ kernel @ share <= 0.99 * share @ kernel.diagonal())


def _held_out_losses(eigenbasis: Eigenbasis, share: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """The mean squared error by this `share` of each row, for each α and target."""
    rows, inverses, correlations = eigenbasis.rows, eigenbasis.inverses(alphas), eigenbasis.correlations
    step = max(BLOCK // len(correlations), 1)

    def of_chunk(components: np.ndarray, target: np.ndarray, share: np.ndarray) -> np.ndarray:
        components, target, share = (values[share > 0] for values in (components, target, share))
        sums = np.empty((len(alphas), len(correlations)))
        for block in (slice(start, start + step) for start in range(0, len(alphas), step)):
            weights = inverses[block, None] * correlations
            scores = (weights.reshape(-1, components.shape[1]) @ components.T).reshape(*weights.shape[:2], len(share))
            sums[block] = (scores - target.T) ** 2 @ share
        return sums

    held_out = rows.replace(share=rows.array(share))
    return summed_over_chunks(held_out, eigenbasis.basis, of_chunk, len(correlations))

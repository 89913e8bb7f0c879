"""The problem that a solver is given for a reference `Case`."""

import numpy as np

from tests.reference import DELTA, L1_RATIO, TAU
from torchlin.objective.losses import LOSSES
from torchlin.objective.penalties import ElasticNetPenalty
from torchlin.problem.scaling import Standardisation
from torchlin.rows import Rows


def standardised(case, features=None):
    """The standardisation and the rows of a case, whose `features` may be given in another storage."""
    outputs = case.target.shape[1]
    loss = LOSSES[case.loss].build({"huber": DELTA, "quantile": TAU}.get(case.loss), outputs)
    target = case.target
    if loss.has_classes:
        classes, positions = np.unique(case.y, return_inverse=True)
        loss = loss.for_classes(len(classes))
        target = loss.encode(positions[:, None].astype(float), len(classes))
    rows = Rows.of(case.X if features is None else features, target, case.weight)
    return Standardisation(loss, outputs, case.standardize, case.intercept, 1e-6), rows


def scaled_problem(case, penalty=None, features=None):
    """The problem and the scaling of a case, under its own penalty unless another is given."""
    alpha = 0.0 if penalty is None and case.penalty == "none" else case.alpha
    penalty = penalty or ElasticNetPenalty(L1_RATIO[case.penalty])
    standardisation, rows = standardised(case, features)
    problem, scaling = standardisation.problem_of(*standardisation.centre_target(rows))
    return problem.changed(alpha=alpha, regulariser=penalty), scaling

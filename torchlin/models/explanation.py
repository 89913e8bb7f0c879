"""`model.explain`: a row's score, split among the columns that its features were made from."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from torchlin.data.arrays import check_finite, on_host
from torchlin.data.inputs import offset_of
from torchlin.data.names import is_frame
from torchlin.models import scoring
from torchlin.training.base import Model

if TYPE_CHECKING:
    import pandas as pd


def explain(model: Model, X: Any, offset: Any) -> "pd.DataFrame":
    """A feature adds w·(x − its training mean), and the baseline is the score of that mean.

    Measured from the mean, a category's share does not depend on which of its levels the intercept has absorbed.
    """
    import pandas as pd

    features, scaling = on_host(scoring.matched_features(model, X)), model.scaling
    check_finite(features, "X")
    count, (names, sources) = features.shape[0], _sources(model)
    offset = scoring.offsets(model, offset_of(X, offset, model.fitted_state.preparation), count)
    coefficients = model.user_weights()[0]
    names += ["(baseline)"] if offset is None else ["(baseline)", "(offset)"]
    values, width = np.empty((count, len(coefficients), len(names))), sources.shape[1]
    is_sparse = scipy.sparse.issparse(features)
    centred = features if is_sparse else features - scaling.shift  # centring would fill sparse rows
    for k, weights in enumerate(coefficients):
        summing = scipy.sparse.diags_array(weights) @ sources
        shares = centred @ summing
        values[:, k, :width] = shares.toarray() - scaling.shift @ summing if is_sparse else shares
    values[:, :, width] = scaling.target_shift + (model.variables.read()[:, -1] if scaling.intercept else 0.0)
    if offset is not None:
        values[:, :, -1] = offset
    index = X.index if is_frame(X) else pd.RangeIndex(count)
    if len(coefficients) > 1:
        levels = [index.get_level_values(k).repeat(len(coefficients)) for k in range(index.nlevels)]
        index = pd.MultiIndex.from_arrays([*levels, list(model.fitted_state.output_names(len(coefficients))) * count])
    return pd.DataFrame(values.reshape(-1, len(names)), index=index, columns=names, copy=False)


def _sources(model: Model) -> tuple[list[str], Any]:
    """The source columns, and a sparse matrix with the share of each feature that belongs to each of them."""
    preparation, width = model.preparation, model.linear.in_features
    if preparation is None or preparation.columns[0].kind == "indexed":
        return model.feature_names or [f"x{j}" for j in range(width)], scipy.sparse.eye_array(width, format="csr")
    names = list(dict.fromkeys(preparation.column_names))
    owners = []
    for column in preparation.columns:
        owners += [{names.index(column.name)}] * len(column.feature_names)
    if polynomial := preparation.polynomial:  # a product is shared equally by the columns in it
        owners += [set().union(*(owners[polynomial.features[k]] for k in term)) for term in polynomial.terms]
    features, columns, shares = zip(*((j, k, 1 / len(own)) for j, own in enumerate(owners) for k in own), strict=True)
    return names, scipy.sparse.csr_array((shares, (features, columns)), (width, len(names)))

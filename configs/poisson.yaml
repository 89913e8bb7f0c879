# Poisson regression, for counts and rates: the prediction is the exponential of the score, so effects multiply.
model:
  loss: poisson  # "gamma" suits positive amounts, "tweedie" amounts that are often 0, and "binomial" shares
  penalty: l2

data:
  source: diabetes

# The lasso: an L1 penalty, which sets the weights of weak columns to exactly zero.
model:
  loss: mse
  penalty: l1
  alpha: 4.0  # in the units of the target; lasso_cv.yaml chooses it for you

data:
  source: diabetes

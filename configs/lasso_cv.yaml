# The lasso, with alpha chosen by cross-validation on the training rows.
model:
  loss: mse
  penalty: l1
  alpha: cv
  cv: 5  # folds

data:
  source: diabetes

# Stochastic gradient descent, one row at a time.
model:
  loss: mse
  penalty: l2
  alpha: 0.01
  solver: sgd
  solver_options:  # "t0" and "t1" set the rate to t0 / (t + t1); by default it comes from the data
    batch_size: 1
    sampling: shuffle  # or "replacement"

data:
  source: diabetes

early_stopping:
  patience: 20

trainer:
  max_epochs: 100

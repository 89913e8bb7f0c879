# Gradient descent: one step per epoch, on the gradient of all rows.
model:
  loss: mse
  penalty: l2
  alpha: 0.01
  solver: gd  # the step comes from the data, unless you set "lr"

data:
  source: diabetes

early_stopping:
  patience: 50

trainer:
  max_epochs: 500

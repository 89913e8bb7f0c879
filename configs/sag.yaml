# Stochastic average gradient: each step costs one row, but uses the remembered gradients of all.
model:
  loss: logistic
  penalty: l2
  alpha: 0.01
  solver: sag

data:
  source: breast_cancer

early_stopping:
  patience: 20

trainer:
  max_epochs: 200

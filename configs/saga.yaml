# SAGA: the unbiased relative of SAG. Its proximal step gives an L1 penalty exact zeros.
model:
  loss: logistic
  penalty: l1
  alpha: 0.01
  solver: saga

data:
  source: breast_cancer

early_stopping:
  patience: 20

trainer:
  max_epochs: 200

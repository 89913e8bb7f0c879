# Ridge regression by mini-batches, with early stopping. There is no learning rate to tune: it comes from the data.
# For your own file, add: --data.source=houses.csv --data.target=price
seed_everything: 0

model:
  loss: mse
  penalty: l2
  alpha: 0.01  # applies to standardised columns, so their units do not matter
  solver: autograd  # "auto" solves it exactly

data:
  source: diabetes  # 442 patients, bundled with scikit-learn
  val_fraction: 0.2
  test_fraction: 0.1
  batch_size: 64

early_stopping:
  monitor: loss/val
  patience: 20

trainer:
  max_epochs: 100

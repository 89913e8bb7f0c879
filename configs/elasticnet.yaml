# The elastic net: zeros as in the lasso, while correlated columns share their weight as in ridge.
model:
  loss: mse
  penalty: elasticnet
  alpha: 0.2
  l1_ratio: 0.9  # 1 is the lasso, 0 is ridge

data:
  source: diabetes

# Huber regression: squared loss for small errors and absolute loss for large ones, so outliers pull less.
model:
  loss: huber  # "delta" is where the two meet; by default it comes from the spread of the residuals
  penalty: l2

data:
  source: diabetes

# Least absolute deviations, which fits the median. For another quantile use "loss: quantile" and "quantile: 0.9".
model:
  loss: absolute
  penalty: l2

data:
  source: diabetes

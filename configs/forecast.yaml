# Forecasting: one linear map from the last 96 steps of a series to its next 24, solved exactly.
# For your own file, add: --data.source=sales.csv, and --data.target=[north,south] to choose its channels.
model:
  loss: mse
  penalty: l2  # "none" is ordinary least squares
  alpha: auto  # chosen by folds that train on the past alone

data:
  source: toy_series  # 12 weeks of made-up hourly load and temperature
  lookback: 96
  horizon: 24
  share_weights: true  # false gives each channel its own weights, on the past of all
  val_fraction: 0.1
  test_fraction: 0.2

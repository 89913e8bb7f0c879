# Logistic regression, which gives probabilities. With three or more classes it is softmax regression.
model:
  loss: logistic
  penalty: l2
  alpha: 0.003

data:
  source: breast_cancer  # 569 tumours, bundled with scikit-learn

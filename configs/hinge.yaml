# A linear support vector machine. With three or more classes it is one-vs-rest.
model:
  loss: hinge
  penalty: l2
  alpha: 0.01

data:
  source: breast_cancer

"""What a model's hooks and its `fit` hand their work to. A model is known here only by its attributes."""

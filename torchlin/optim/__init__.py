"""The default optimizer of solver="autograd", which needs no learning rate. It knows nothing of Lightning."""

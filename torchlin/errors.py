"""What torchlin raises and warns with. The command line prints these without a traceback."""


class TorchlinError(Exception):
    """A failure whose message names the cause and the way out."""


class InputError(TorchlinError, ValueError):
    """An argument, an array or a file cannot be used as given."""


class NotFittedError(TorchlinError, AttributeError):
    """The model was asked for something that only training can give it."""


class DivergenceError(TorchlinError, RuntimeError):
    """The objective grew without bound during training."""


class OverfitWarning(UserWarning):
    """The default α is likely to be too weak for these rows."""


class ConvergenceWarning(UserWarning):
    """An exact solver stopped before it could prove that it had reached the optimum."""

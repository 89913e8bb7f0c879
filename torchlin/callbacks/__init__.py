"""Early stopping, checkpoints, TensorBoard and progress. The caller installs them: a model adds none by itself."""

from torchlin.callbacks.atomic import AtomicCheckpointIO
from torchlin.callbacks.checkpoints import Checkpoints
from torchlin.callbacks.early_stopping import EarlyStopping
from torchlin.callbacks.progress import EpochProgress
from torchlin.callbacks.tensorboard import TensorBoard

__all__ = ["AtomicCheckpointIO", "Checkpoints", "EarlyStopping", "EpochProgress", "TensorBoard"]

"""The training rows as solvers see them, whether dense, sparse, on disk, on another device or sharded."""

from torchlin.rows.communicator import LOCAL, Communicator
from torchlin.rows.parallel import serial_blas
from torchlin.rows.rows import Rows

__all__ = ["LOCAL", "Communicator", "Rows", "serial_blas"]

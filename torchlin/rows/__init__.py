"""The training rows as solvers see them, whether dense, sparse, on disk, on another device or sharded."""

from torchlin.rows.communicator import LOCAL, Communicator
from torchlin.rows.parallel import serial_blas
from torchlin.rows.rows import Rows

Team, ALONE = Communicator, LOCAL  # their names in the first release

__all__ = ["ALONE", "LOCAL", "Communicator", "Rows", "Team", "serial_blas"]

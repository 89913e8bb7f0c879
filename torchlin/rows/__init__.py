"""The training rows as solvers see them, whether dense, sparse, on disk, on another device or sharded."""

from torchlin.rows.parallel import serial_blas
from torchlin.rows.rows import Rows
from torchlin.rows.team import ALONE, Team

__all__ = ["ALONE", "Rows", "Team", "serial_blas"]

"""The training rows as solvers see them, whether dense, sparse or on another device."""

from torchlin.rows.parallel import serial_blas
from torchlin.rows.rows import Rows

__all__ = ["Rows", "serial_blas"]

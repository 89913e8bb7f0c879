"""solver="autograd": mini-batch steps from autograd's gradients, taken by a torch optimizer."""

from torchlin.models.autograd.course import AutogradCourse
from torchlin.models.autograd.options import parse_options

__all__ = ["AutogradCourse", "parse_options"]

"""One training run: `fit`, and the trainers that a sweep's trial drives step by step."""

from casn.training.base import TrainerConfig
from casn.training.run import fit, new_trainer

__all__ = ["TrainerConfig", "fit", "new_trainer"]

"""What a trial needs of a node's memory, beside the data that all its workers share."""

import numpy as np

from casn.algorithms.reference import Reference
from casn.data.dataset import Dataset, FeatureTable
from casn.data.tables.encoding import fit_encoders
from casn.inference.preprocessor import MOST_ROWS
from tune.trial import TrialContext

WORKER_BYTES = 550 * 10**6
"""Of its own, once it has imported torch, Tune and scikit-learn."""
EXAMPLE_BYTES = 100
"""For the splits, the sampler and the scores."""


def trial_bytes(context: TrialContext) -> int:
    """An estimate for the largest trial. It leaves out the activations of a backbone."""
    fits_at_once = any(issubclass(one.algorithm, Reference) for one in context.algorithms.values())
    return WORKER_BYTES + max(_bytes_for(one.data, fits_at_once) for one in context.inputs.values())


def _bytes_for(data: Dataset, fits_at_once: bool) -> int:
    size = len(data.y)
    if not isinstance(data, FeatureTable):
        return size * EXAMPLE_BYTES
    sample = np.arange(0, size, 1 + size // MOST_ROWS)
    width = sum(one.width + one.flag for one in fit_encoders(data, sample)) or data.x.shape[1]
    scaling = 3 * 8 * len(sample) * width
    # Their libraries take all rows, and keep a score and two derivatives for each class.
    fitting = size * (4 * width + 3 * 8 * len(data.classes)) if fits_at_once else 0
    return size * EXAMPLE_BYTES + max(scaling, fitting)

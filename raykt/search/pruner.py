"""The rule that stops a trial whose learning curve is below those of the best complete trials."""

from collections.abc import Sequence

import numpy as np

REFERENCE_COUNT = 3  # the number of best complete trials that a trial is compared with
_MIN_REFERENCE_COUNT = 2
_MEDIAN_START_EPOCH = 3


def should_prune(aucs: Sequence[float], reference_curves: Sequence[Sequence[float]]) -> bool:
    """Return whether a trial's best AUC so far is below the reference curves at its latest epoch.

    In the first epochs the threshold is their minimum. From `_MEDIAN_START_EPOCH` on it is their median, because in a
    short sweep one reference trial may be poor, and the minimum would then prune nothing.

    Args:
        aucs: The trial's validation AUC at each epoch so far.
        reference_curves: The same for the best complete trials. Those that ended before this epoch are ignored.
    """
    epoch = len(aucs)
    reference_aucs = [curve[epoch - 1] for curve in reference_curves if 0 < epoch <= len(curve)]
    if len(reference_aucs) < _MIN_REFERENCE_COUNT:
        return False
    percentile = 0 if epoch < _MEDIAN_START_EPOCH else 50
    return bool(max(aucs) < np.percentile(reference_aucs, percentile))

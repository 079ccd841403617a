import numpy as np
import pytest

from raykt import UserError
from raykt.data.ingest.options import ReadOptions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"corect": "x"}}, 'Did you mean "correct"'),
        ({"encoding": "base64"}, 'There is no encoding "base64"'),
        ({"threshold": float("nan")}, "threshold must be a finite number"),
        ({"date_order": "ymd"}, 'There is no date order "ymd"'),
        ({"row_order": "newest"}, 'Did you mean "newest-first"'),
        ({"sample_students": 0}, "sample_students must be"),
        ({"sample_students": True}, "sample_students must be"),
    ],
)
def test_read_options_reject_invalid_value(options, message):
    with pytest.raises(UserError, match=message):
        ReadOptions(**options)


def test_read_options_accept_numpy_scalars():
    options = ReadOptions(sample_students=np.int64(3), threshold=np.float32(0.5), keep_repeats=np.True_)
    assert (options.sample_students, options.threshold, options.keep_repeats) == (3, 0.5, True)

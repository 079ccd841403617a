import numpy as np
import pytest

from raykt.data.duplicates.student_groups import split_log
from raykt.data.splits import TEST, resolve_split
from tests.logs import make_log, read_data


@pytest.mark.parametrize(("name", "scale"), [("start", 1), ("start_ms", 1000)])
def test_after_uses_unit_of_relative_clock(name, scale):
    frame = make_log().drop(columns="elapsed")
    seconds = frame.pop("time") - 1_700_000_000 + 29_000  # 30,000 is also a spreadsheet's day number
    frame[name] = seconds * scale
    frame.loc[0, name] = 0
    log = read_data(frame, columns={"time": name})
    split = resolve_split(None, 30_000 * scale, log.schema.date_order, log.schema.clock.time_unit)
    actual = split_log(log, split)["role"] == TEST
    np.testing.assert_array_equal(actual, seconds[log.answers["row"]] >= 30_000)

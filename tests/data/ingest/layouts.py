"""One log of coin flips, and the layouts in which platforms export it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

EPOCH = 1_700_006_400  # a midnight
TIME_FORMATS = {
    "date": "%d/%m/%Y",
    "minute": "%Y-%m-%d %H:%M",
    "second": "%Y-%m-%d %H:%M:%S",
    "millisecond": "%Y-%m-%dT%H:%M:%S.%f",
}


def generate_answers(seed, has_retries=True, student_count=30, question_count=24):
    """Return the true answers, in order. With retries, a wrong answer is usually followed by another attempt."""
    rng = np.random.default_rng(seed)
    question = np.arange(student_count * question_count)
    item = rng.integers(40, size=len(question))
    records = []
    for index in question:
        while True:
            correct = int(rng.integers(2))
            records.append((index // question_count, index % question_count // 6, item[index], correct))
            if correct or not has_retries or rng.random() < 0.2:
                break
    answers = pd.DataFrame(records, columns=["student", "day", "item", "correct"])
    answers["skill"] = [[f"s{n % 7}", f"t{n % 5}", f"u{n % 4}"][: 1 + n % 3] for n in answers["item"]]
    answers["elapsed"] = rng.integers(8, 40, len(answers)) + 40 * (1 - answers["correct"])
    duration = answers["elapsed"] + rng.uniform(1, 5, len(answers))
    in_session = duration.groupby([answers["student"], answers["day"]]).cumsum()
    answers["end"] = EPOCH + answers["day"] * 86_400 + 9 * 3600 + in_session
    answers["position"] = answers.groupby("student").cumcount()
    return answers.assign(student="p" + answers["student"].astype(str), item="q" + answers["item"].astype(str))


@dataclass(frozen=True)
class Layout:
    clock: str | None = "second"  # a key of TIME_FORMATS, or "epoch_ms"
    clock_name: str = "timestamp"
    has_missing_times: bool = False
    has_elapsed: bool = False
    key: str | None = None  # "order", "log_id", or "row_id" for an `event_id` that differs on each row
    skills: str = "joined"  # or "rows", "delayed_rows", "sorted_rows", "stacked_rows"
    is_newest_first: bool = False
    is_interleaved: bool = False  # sorted by time over all students
    files: str = "one"  # or "disjoint", "cumulative", "sliding", "concatenated", "doubled"

    @classmethod
    def draw(cls, rng):
        def choose(*values):
            return values[rng.integers(len(values))]

        clock = choose(None, "date", "date", "minute", "second", "millisecond", "epoch_ms")
        key = choose(None, None, "order", "log_id", "row_id")
        # Without a clock or a key, a log that is sorted by skill has lost its order.
        reordered = ("sorted_rows",) if clock or key else ()
        skills = choose("joined", "rows", "delayed_rows", "stacked_rows", *reordered)
        return cls(
            clock=clock,
            clock_name=choose("timestamp", "start_time", "submitted_at"),
            has_missing_times=skills != "sorted_rows" and choose(False, False, False, True),
            has_elapsed=choose(False, True),
            key=key,
            skills=skills,
            is_newest_first=choose(False, True),
            is_interleaved=choose(False, True),
            files=choose("one", "one", "disjoint", "cumulative", "sliding", "concatenated", "doubled"),
        )

    def build_table(self, answers):
        """Return every row once, oldest first, with the true `day` and the row's number within its answer."""
        rows = answers.sort_values("end", kind="stable") if self.is_interleaved else answers
        rows = rows.assign(order=rows["position"], log_id=(1000 * (rows["end"] - EPOCH)).astype(int))
        if self.skills == "joined":
            rows = rows.assign(skill=rows["skill"].str.join(";"))
        rows = rows.explode("skill")
        copy = rows.groupby(level=0).cumcount()
        rows = rows.assign(copy=copy, event_id=3 * rows["log_id"] + copy)
        seconds = rows["end"] - rows["elapsed"] * (self.clock_name == "start_time")
        seconds += 0.002 * rows["copy"] * (self.skills == "delayed_rows")
        columns = ["student", "item", "skill", "correct", "day", "copy"]
        if self.clock:
            if self.clock == "epoch_ms":
                times = (seconds * 1000).astype(int).astype(str)
            else:
                times = pd.to_datetime(seconds, unit="s").dt.strftime(TIME_FORMATS[self.clock])
            rows[self.clock_name] = times.mask((rows["day"] == 0) & self.has_missing_times)
            columns.append(self.clock_name)
        if self.has_elapsed:
            columns.append("elapsed")
        if self.key:
            columns.append("event_id" if self.key == "row_id" else self.key)
        return rows[columns].reset_index(drop=True)

    def build_exports(self, answers):
        """Return the table of each file."""
        rows = self.build_table(answers)
        day = rows["day"]
        exports = {
            "one": [rows],
            "doubled": [rows.loc[rows.index.repeat(2)]],
            "disjoint": [rows[day < 2], rows[day >= 2]],
            "cumulative": [rows[day < 3], rows],
        }.get(self.files, [rows[day < 3], rows[day >= 1]])
        sort_column = {"sorted_rows": "skill", "stacked_rows": "copy"}.get(self.skills)
        if sort_column:
            exports = [export.sort_values(sort_column, kind="stable") for export in exports]
        exports = [export[:: -1 if self.is_newest_first else 1].drop(columns=["day", "copy"]) for export in exports]
        return [pd.concat(exports, ignore_index=True)] if self.files == "concatenated" else exports

    def write(self, answers, directory):
        directory.mkdir()
        for number, export in enumerate(self.build_exports(answers)):
            export.to_csv(directory / f"export{number}.csv", index=False)
        return directory

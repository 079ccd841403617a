"""Public data sets are read correctly."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pytest

import raykt
from tests.logs import get_public_path, read_data

pytestmark = pytest.mark.slow

MATHE = {"encoding": "cp1252", "columns": {"correct": "Type of Answer"}}
SAMPLES = {
    "cloze/cloze.tsv.gz": (478, 55_122, 30_045),
    "raw/assist2009/skill_builder_excerpt.csv": (15, 1_548, 1_014),
    "raw/kddcup2010/algebra_excerpt.tsv": (11, 18_220, 13_602),
    "raw/datashop/student_step.txt": (7, 951, 660),
    "raw/ednet/u1.csv": (1, 1_082, 753),
    "raw/riiid/train_one_user.csv": (1, 3_898, 1_028),
}


@pytest.mark.parametrize(
    ("name", "students", "answers"),
    [
        ("assist2009", 4150, 274_561),
        ("assist2015", 19_840, 683_801),
        ("statics2011", 330, 186_642),
        ("assist2017", 1705, 941_502),
    ],
)
def test_benchmark_sets_have_expected_counts(name, students, answers):
    get_public_path(name)
    summary = raykt.inspect(name)
    assert (summary["students"], summary["interactions"]) == (students, answers)
    assert summary["merged"] == (325_589 - answers if name == "assist2009" else 0)


def test_benchmark_sets_keep_their_published_folds():
    test_file = read_data(get_public_path("assist2009/assist2009_pid_test1.csv")).answers
    all_answers = read_data("assist2009").answers
    assert set(all_answers.loc[all_answers["fold"] == 1, "student"]) == set(test_file["student"])


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_have_expected_counts(name):
    summary = raykt.inspect(get_public_path(name))
    assert (summary["students"], summary["interactions"], summary["correct"]) == SAMPLES[name]
    assert summary["rows"] == summary["interactions"] + summary["merged"] + sum(summary["dropped"].values())


def test_samples_handle_special_rows():
    assert raykt.inspect(get_public_path("raw/assist2009/skill_builder_excerpt.csv"))["without_skill"] == 338
    cloze = raykt.inspect(get_public_path("cloze/cloze.tsv.gz"))
    assert (cloze["items"], cloze["dropped"]) == (72, {"study trial": 3194})
    assert not {"Input", "Feedback.Text"} & set(cloze["columns"].values())
    with pytest.raises(raykt.UserError, match="has no answers"):
        read_data(get_public_path("raw/kddcup2010/unlabelled_test.csv.gz"))


def test_mathe_needs_encoding_and_lacks_order():
    path = get_public_path("raw/mathe/MathE_dataset.csv")
    summary = raykt.inspect(path, **MATHE)
    assert (summary["students"], summary["interactions"]) == (372, 9546)
    assert any("No time or order" in warning for warning in summary["warnings"])
    with pytest.raises(raykt.UserError, match="encoding="):
        read_data(path, columns=MATHE["columns"] | {"text": "Keywords"})


@pytest.mark.parametrize("variant", ["windows", "semicolons", "xlsx"])
@pytest.mark.parametrize("name", [*SAMPLES, "raw/mathe/MathE_dataset.csv"])
def test_resaved_samples_give_same_answers(name, variant, tmp_path):
    path = get_public_path(name)
    options = MATHE if "mathe" in name else {}
    for questions in path.parent.glob("questions.csv"):
        shutil.copy(questions, tmp_path)
    with (gzip.open if path.suffix == ".gz" else open)(
        path, "rt", encoding=options.get("encoding", "utf-8-sig")
    ) as file:
        separator = max(",\t;", key=file.readline().count)
        file.seek(0)
        cells = pd.read_csv(file, sep=separator, dtype=str, keep_default_na=False, nrows=1500)
    cells.to_csv(tmp_path / "u1.txt", sep=separator, index=False)
    resaved_path = tmp_path / ("u1.xlsx" if variant == "xlsx" else "u1.csv")
    if variant == "windows":
        cells.to_csv(resaved_path, index=False, encoding="utf-8-sig", lineterminator="\r\n")
    elif variant == "semicolons":
        commas = cells.replace(r"^(\d+)\.(\d+)$", r"\1,\2", regex=True)
        resaved_path.write_text("My export;;\n\n" + commas.to_csv(sep=";", index=False) + ";;;\n", "utf-8")
    else:
        cells.replace("", np.nan).to_excel(resaved_path, index=False)
    logs = (read_data(file, columns=options.get("columns", {})) for file in (tmp_path / "u1.txt", resaved_path))
    pd.testing.assert_frame_equal(*(log.answers for log in logs))

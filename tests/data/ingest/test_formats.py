"""A small file in each standard format."""
# ruff: noqa: E501

import numpy as np
import pytest

from tests.logs import read_data

# Each holds one student's three answers: incorrect, correct, correct, in that order.
FILES = {
    "ASSISTments 2009": """order_id,user_id,problem_id,correct,ms_first_response,skill_id,skill_name
30,7,103,1,9000,,
10,7,101,0,4000,5,Ratio
10,7,101,0,4000,6,Area
20,7,102,1,5000,5_6,Ratio
""",
    "ASSISTments 2012": """problem_log_id,user_id,problem_id,skill_id,correct,start_time,ms_first_response
1,7,101,5.0,0.5,2012-09-01 10:00:00,4000
3,7,103,,1.0,2012-09-01 10:02:00.25,9000
2,7,102,6.0,1.0,2012-09-01 10:01:00,5000
""",
    "ASSISTments 2015": "user_id,log_id,sequence_id,correct\n7,100,41,1\n7,9,41,0.75\n7,20,42,1\n",
    "ASSISTments 2017": """studentId,skill,problemId,startTime,timeTaken,correct
7,area,101,1096470301,4,0
7,area,101,1096470306,5,1
7,noskill,103,1096470399,9,1
""",
    "KDD Cup 2010": """Row|Anon Student Id|Problem Name|Step Name|Step Start Time|Step Duration (sec)|Correct First Attempt|KC(Default)
1|7|P1|x+1=3|2005-09-09 12:24:35.0|4|0|add~~isolate
2|7|P1|x=2|2005-09-09 12:24:49.0|5|1|isolate
3|7|P2|x=2|2005-09-09 12:25:15.0|9|1|
""".replace("|", "\t"),
    "DataShop student-step export": """Row|Anon Student Id|Problem Name|Step Name|Step Start Time|First Attempt|Step Duration (sec)|KC (Mine)|KC (Other)
1|7|P1|a|2010-02-03 09:00:01|hint|4|area|x
2|7|P1|b|2010-02-03 09:00:11|correct|.|.|x
3|7|P2|a|2010-02-03 09:00:31|correct|9|area|x
""".replace("|", "\t"),
    "DataShop transaction export": """Anon.Student.Id|Time|Duration..sec.|Problem.Name|Step.Name|Outcome|Input|KC..Default.
7|2015-11-02 19:49:01|1|The __ is the middle.|1 The __ is the middle.|STUDY||median
7|2015-11-02 19:49:14|4|The __ is the middle.|2 The __ is the middle.|INCORRECT|mean|median
7|2015-11-02 19:49:25|5|The __ is the middle.|3 The __ is the middle.|CORRECT|median|median
7|2015-11-02 19:49:39|9|A __ is a part.|1 A __ is a part.|CORRECT|sample|sample
""".replace("|", "\t"),
    "EdNet KT1": """timestamp,solving_id,question_id,user_answer,elapsed_time
1565000004000,1,q1,a,4000
1565000030000,2,q2,b,5000
1565000030040,2,q3,c,5000
""",
    "Riiid": """row_id,timestamp,user_id,content_id,content_type_id,task_container_id,answered_correctly,prior_question_elapsed_time
0,0,7,1,0,0,0,
1,9000,7,77,1,1,-1,
2,30000,7,2,0,2,1,4000.0
3,30000,7,3,0,2,1,4000.0
""",
    "POJ": """User,Problem,Result,Submit Time
7,1001,Accepted,2019-05-01 10:09:00
7,1000,Time Limit Exceeded,2019-05-01 10:00:07
7,1000,Accepted,2019-05-01 10:04:30
""",
    "pyKT sequences": 'fold,uid,questions,concepts,responses,is_repeat\n-1,7,"1,1,2,3,-1","5,6,5,5,-1","0,0,1,1,-1","0,1,0,0,-1"\n',
    "sequence file": "0,7\n1,1,2,3\n5,6,5,5\n0,0,1,1\n",
}
WITHOUT_ELAPSED = ("ASSISTments 2015", "POJ", "pyKT sequences", "sequence file")
QUESTIONS = {
    "EdNet KT1": "question_id,bundle_id,correct_answer,tags\nq1,b1,d,5;6\nq2,b2,b,-1\nq3,b2,c,6\n",
    "Riiid": "question_id,bundle_id,correct_answer,part,tags\n1,1,0,1,5 6\n2,2,1,1,\n3,2,3,1,6\n",
}


@pytest.fixture
def read_sample(tmp_path):
    def read_answers(name):
        if name in QUESTIONS:
            (tmp_path / "questions.csv").write_text(QUESTIONS[name])
        (tmp_path / "7.csv").write_text(FILES[name])
        log = read_data(tmp_path / "7.csv")
        assert log.format == name
        return log.answers

    return read_answers


@pytest.mark.parametrize("name", FILES)
def test_format_is_detected_and_read(read_sample, name):
    answers = read_sample(name)
    assert answers["student"].tolist() == ["7"] * 3
    assert answers["correct"].tolist() == [0, 1, 1]
    assert answers["visible"].tolist() == ([0, 1, 1] if name in QUESTIONS else [0, 1, 2])
    if name == "Riiid":  # a history's last row cannot hold its duration, so each stays on the row that reports it
        np.testing.assert_array_equal(answers["elapsed"], [np.nan, 4, 4])
    elif name in WITHOUT_ELAPSED:
        assert "elapsed" not in answers
    else:
        assert answers["elapsed"][0] == 4


@pytest.mark.parametrize("name", ["ASSISTments 2009", "EdNet KT1", "Riiid", "pyKT sequences", "sequence file"])
def test_answer_keeps_all_skills(read_sample, name):
    assert read_sample(name)["skill"][0] == "5~~6"


def test_problem_and_step_identify_item(read_sample):
    assert read_sample("KDD Cup 2010")["item"].nunique() == 3
    assert read_sample("DataShop transaction export")["item"].nunique() == 2


def test_end_timestamps_hide_answer_duration(read_sample):
    bundled = read_sample("EdNet KT1")  # a bundle's start is unknown until its last row, so it is the previous end
    np.testing.assert_allclose(bundled["time"] - 1_565_000_000, [4, 4, 4], atol=1e-3)
    np.testing.assert_allclose(bundled["end"] - 1_565_000_000, [4, 30, 30.04], atol=1e-3)
    np.testing.assert_array_equal(np.diff(read_sample("DataShop transaction export")["time"]), [10, 10])


@pytest.mark.parametrize("title", ["", "sep=,\nMy export,,\nMade by,me\n\n"])
def test_three_line_file_skips_titles(tmp_path, title):
    (tmp_path / "a.csv").write_text(f"{title}3\n1,1,2,\n0,1,1,\n2\n2,2\n1,1\n")
    answers = read_data(tmp_path / "a.csv").answers
    assert answers.groupby("student", observed=True).size().tolist() == [3, 2]
    assert answers["skill"].tolist() == ["1", "1", "2", "2", "2"]


def test_ednet_directory_has_one_student_per_file(tmp_path):
    (tmp_path / "questions.csv").write_text(QUESTIONS["EdNet KT1"])
    for name in ("u1", "u2"):
        (tmp_path / f"{name}.csv").write_text(FILES["EdNet KT1"])
    assert read_data(tmp_path).answers["student"].tolist() == ["u1"] * 3 + ["u2"] * 3

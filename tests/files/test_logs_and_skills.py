"""Lists of skills however they are joined, and what a log says about its persons."""

import pytest

from studyrunner.errors import UserError
from tests.files.samples import reader

Q = "item,A,B\na,1,0\nb,0,1\n"
LOG = "id,name,class,item,score\n1,Ann,7B,a,1\n1,Ann,7b,b,0\n2,Bo,7A,a,0\n2,Bo,7B,b,1\n3,Cy,7A,a,1\n3,Cy,7A,b,1\n"


@pytest.fixture
def files(tmp_path):
    return reader(tmp_path, Q)


@pytest.mark.parametrize("sign", ["/", "+", " & ", " "])
def test_skills_that_also_stand_alone_are_parted(files, sign):
    q = f"item,skills\na,add\nb,carry\nc,add{sign}carry\nd,place value\ne,and/or\n"
    data = files("a,b,c,d,e\n1,0,1,0,1\n0,1,0,1,0\n", q)
    assert data.attributes == ("add", "carry", "place value", "and/or")
    assert data.q[2].tolist() == [True, True, False, False]


def test_a_pupil_who_moves_keeps_the_last_class(files):
    data = files(LOG)
    assert list(data.other_columns["class"]) == ["7b", "7B", "7A"]
    assert any("line 4 and line 5: person 2 differs in class" in note for note in data.notes)


def test_children_who_share_an_id_are_not_merged_as_attempts(files):
    log = "id,name,item,score\n1,Ann,a,1\n1,Ann,b,0\n2,Bo,a,0\n2,Bo,b,1\n1,Cy,a,1\n"
    with pytest.raises(UserError, match=r"person 1 differs in name.*--ignore name"):
        files(log, attempt="last")
    assert files(log, attempt="last", ignore=["name"]).ids.tolist() == ["1", "2"]

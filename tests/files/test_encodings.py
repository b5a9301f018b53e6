"""Small files in the encodings that spreadsheets save, which give a detector few letters to go on."""

import pytest

from studyrunner.errors import UserError
from studyrunner.files.read import read
from tests.files.commands import command
from tests.shared import shared

GERMAN = "Addition Brüche Größen Flächen Würfel Prozent"
NAMES = [
    ("cp1252", GERMAN),
    ("cp1252", "numération géométrie problème durée unités fractions"),
    ("cp1252", "adición división número geometría tamaño fracción"),
    ("cp1252", "adição divisão frações números área padrões"),
    ("cp1252", "bråk längd mätning räkning mönster procent"),
    ("cp1252", "brøk længde måling størrelse mønster procent"),
    ("cp1252", "unità quantità probabilità metà velocità somma"),
    ("cp1252", "coördinaten oriëntatie breuken meten delen tijd"),
    ("cp1250", "ułamki dzielenie mnożenie długość objętość kąty"),
    ("cp1250", "sčítání odčítání násobení dělení zlomky měření"),
    ("cp1251", "сложение вычитание умножение деление дроби площадь"),
    ("cp1253", "πρόσθεση αφαίρεση διαίρεση κλάσματα εμβαδόν γωνίες"),
    ("cp1254", "çıkarma çarpma bölme ölçme ağırlık işlem"),
    ("cp932", "たし算 ひき算 かけ算 わり算 分数 面積"),
    ("cp932", "たし算① ひき算② かけ算 わり算 分数 面積"),
    ("cp874", "การบวก การลบ การคูณ การหาร เศษส่วน พื้นที่"),
    ("gbk", "加法 减法 乘法 除法 分数 面积"),
    ("cp949", "덧셈 뺄셈 곱셈 나눗셈 분수 넓이"),
    *((encoding, GERMAN) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
]


def pair(folder, names, encoding):
    """A file of responses and its Q-matrix, whose items have those names."""
    answers = [f"p{person};" + ";".join(f"{person:06b}") for person in range(64)]
    rows = [f"{name};{place % 2};{1 - place % 2}" for place, name in enumerate(names.split())]
    files = {"responses.csv": ["id;" + names.replace(" ", ";"), *answers], "q.csv": ["item;A;B", *rows]}
    for name, lines in files.items():
        (folder / name).write_bytes("\r\n".join(lines).encode(encoding))
    return [folder / name for name in files]


@pytest.mark.parametrize(("encoding", "names"), NAMES)
def test_names_come_back_as_they_were_written(tmp_path, encoding, names):
    data = read(*pair(tmp_path, names, encoding))
    assert data.items == tuple(names.split())
    assert any("--encoding" in note for note in data.notes) == (not encoding.startswith("utf"))


def test_the_case_of_accents():
    assert "Größen" in read(shared("cases", "accents.csv"), shared("cases", "accents_q.csv")).items


def test_a_named_encoding_serves_both_files_in_every_command(tmp_path):
    responses, q = pair(tmp_path, GERMAN, "cp850")
    data = read(responses, q, encoding="cp850")
    assert (data.items, data.notes) == (tuple(GERMAN.split()), ())
    saved = tmp_path / "fit.json"
    assert "Größen" in command("fit", responses, "--q", q, "--encoding", "cp850", "--save", saved).stdout
    assert "64 persons" in command("score", responses, "--fit", saved, "--encoding", "cp850").stderr


def test_utf16_with_no_byte_order_mark_needs_its_name(tmp_path):
    files = pair(tmp_path, GERMAN, "utf-16-be")
    with pytest.raises(UserError, match=r"UTF-16 with no byte-order mark.*--encoding"):
        read(*files)
    assert read(*files, encoding="utf-16-be").items == tuple(GERMAN.split())


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_first_accent_far_down_a_file_is_seen(tmp_path, encoding):
    responses, q = pair(tmp_path, "a b c d e f", encoding)
    rows = [f"\n{name}{number};1;0;1;0;1;0" for name in ("pupil", "élève") for number in range(10_000)]
    responses.write_bytes(responses.read_bytes() + "".join(rows).encode(encoding))
    assert read(responses, q).ids[-1] == "élève9999"


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("utf-8", r"q\.csv, line 3 is not utf-8 text"), ("ansi-ish", "no encoding 'ansi-ish'"), ("hex", "no encoding")],
)
def test_a_wrong_encoding_is_refused(tmp_path, encoding, message):
    with pytest.raises(UserError, match=message):
        read(*pair(tmp_path, GERMAN, "cp1252"), encoding=encoding)

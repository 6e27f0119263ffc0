"""Columns reach the input that their names say, or the table is refused."""

import numpy as np
import pytest

import intone
from intone import IntoneError, data
from intone.core.images import ImagePreparation

from support.commands import cli

NAMES = ("age", "body mass", "pulse")
FLOATS = "0.1,0.5,0.3\n0.4,0.2,0.6\n0.9,0.8,0.7\n0.2,0.1,0.3\n"


@pytest.fixture
def read(tmp_path):
    def read(*texts, columns=()):
        for index, text in enumerate(texts):
            (tmp_path / f"{index}.csv").write_text(text, "utf-8")
        items = list(data.read_items(tmp_path, {"x": None}, ImagePreparation(), False, columns=columns))
        return [item.arrays["x"].tolist() for item in items], [item.labels for item in items]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "pulse,age,body mass\n3,1,2",
        " PULSE , Age ,Body_Mass\n3,1,2",
        "pulse,Unnamed: 0.1,age,index,body mass\n3,9,1,8,2",
        ",pulse,age,body mass\n2024-01-31,3,1,2",
        '"","pulse","age","body mass"\n"1",3,1,2',
        "Patients, March, ward B\npulse,age,body mass\nbpm,years,kg\n3,1,2",
        "Rows,1\nage,30\npulse,age,body mass\n3,1,2",
        "# pulse age bodymass\n3 1 2",
        "# pulse, age, body mass\n3 1 2",
        "# pulse age bodymass\n3,1,2",
        "pulse,age,body mass,\n3,1,2,",
        "1,2,3",
        "Patients\n1,2,3",
        "0,1,2\n1.0,2.0,3.0",
        ",0,1,2\n0,1,2,3",
    ],
)
def test_columns_come_in_the_models_order(read, text):
    assert read(text, columns=NAMES) == ([[1, 2, 3]], [None])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age,pulse\n1,3", 'line 1.*Missing: "body mass". Unknown: none'),
        ("age,body mass,pulse,id\n1,2,3,4", 'Missing: none. Unknown: "id"'),
        ("age,mass,pulse\n1,2,3", 'Missing: "body mass". Unknown: "mass"'),
        ("age,Age,pulse\n1,2,3", '2 columns are named "age"'),
        ("label,age,body mass,pulse,labels\n0,1,2,3,0", '2 columns are named "label"'),
        ("pulse,age,body mass\n0,3,1,2", "line 2 has 4 values, but the header names 3"),
        (",age,body mass,pulse\n0,1,2,3\n1,4,5,\n2,7,8,9", "line 3 has 3 values, but the header names 4"),
        (",age,body mass,pulse\n0,1,2,\n1,4,5,6", "line 2 has 3 values"),
        ("age,body mass,pulse\n1,x\n4,5,6", "line 2 has 2 values"),
        ("age,body mass,pulse\n1,x,3\nNA,NA,NA\n4,5,6", "line 2: 'x' is not a number"),
        ("age,body mass,pulse\nNA,NA,NA\n4,5,6", "line 2: 'NA' is not a number"),
        ("age,body mass,pulse\n,2,3\n4,5,6", "line 2: column 1 is empty"),
        ("age,body mass,pulse\n0,1,x\n4,5,6", "line 2: 'x' is not a number"),
        (",0.5,\n4,5,6", "line 1: column 1 is empty"),
        (",2,\n4,5,6", "line 1"),
    ],
)
def test_columns_that_do_not_match(read, text, message):
    with pytest.raises(IntoneError, match=message):
        read(text, columns=NAMES)


def test_tables_of_one_folder_follow_the_first_with_names(read, tmp_path):
    rows, labels = read("1,2", "0,1\n1.0,2.0", "T,label,t\n1,5,2", "t,T,label\n2,1,6", "1,2")
    assert (rows, labels) == ([[1, 2]] * 5, [None, None, 5, 6, None])
    assert data.names_in(tmp_path, None).columns == ("T", "t")


def test_numbers_as_names(read):
    assert read("400,410,420,label\n1,2,3,0", "420,400,410\n3,1,2", ",410,400,420\n0,2,1,3") == (
        [[1, 2, 3]] * 3,
        [0, None, None],
    )


@pytest.mark.parametrize("header", ["0,1,2", "2,0,1", "400,410,420", "850,670,450"])
def test_whole_numbers_above_floats_are_a_header(read, header):
    assert read(f"{header}\n{FLOATS}") == read(FLOATS)


def test_fractions_as_names_after_pandas_index(read):
    assert read(",400.0,410.5,421.0\n0,1,2,3", "421.0,400.0,410.5\n3,1,2")[0] == [[1, 2, 3]] * 2


def test_a_long_count_above_integers_is_a_header(read):
    pixels = np.random.default_rng(0).integers(17, size=(5, 16)).tolist()
    assert read("\n".join(",".join(map(str, row)) for row in [range(16), *pixels]))[0] == pixels


@pytest.mark.parametrize("first", ["0,0,0", "0.1,0.2,3", "0.0,1.0,2.0e-1", "7,2,9"])
def test_other_first_rows_are_samples(read, first):
    assert read(f"{first}\n{FLOATS}")[0][0] == [float(cell) for cell in first.split(",")]


@pytest.mark.parametrize(
    "text", ["0,1,2\n5,3,4", "400.5,410.5,420.5\n" + FLOATS, "400,410,420\n" + "9,7,8\n" * 4]
)
def test_a_first_row_that_may_be_either(read, text):
    with pytest.raises(IntoneError, match=r"line 1: .* may be a header or a sample"):
        read(text)


def test_names_in_a_code_page_stay_apart(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("рост,цена\n1,2".encode("cp1251"))
    columns = data.names_in(path, None).columns
    path.write_bytes("цена,рост\n2,1".encode("cp1251"))
    (item,) = data.read_items(path, {"x": None}, ImagePreparation(), False, columns=columns)
    assert item.arrays["x"].tolist() == [1, 2]


def test_the_model_keeps_the_names(net, tmp_path, capsys):
    rows, names = net.normal(20, 3), np.array(NAMES)
    for name, order in (("a.csv", [0, 1, 2]), ("b.csv", [2, 0, 1])):
        np.savetxt(tmp_path / name, rows[:, order], delimiter=",", header=",".join(names[order]), comments="")
    intone.quantize(net.save(net.Neg(net.input([1, 3]))), tmp_path / "a.csv").save(tmp_path / "m.intone")
    assert intone.load(tmp_path / "m.intone").columns == NAMES
    cli(capsys, "run", tmp_path / "m.intone", tmp_path / "b.csv", "-o", tmp_path / "out.npz")
    np.testing.assert_allclose(*np.load(tmp_path / "out.npz").values(), -rows, atol=0.05)

"""CSV files and DataFrames as inputs and targets."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa import datasets
from singa.errors import SingaError

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("error")
close = np.testing.assert_allclose

ROWS = [
    ["Size", "price paid", "region", "code", "kind"],
    ["1", "1200.5", "NA", "007", "oak"],
    ["2", "", "None", "7", "elm"],
    ["3", "-300.25", "São Paulo", "007", "oak"],
    ["6", "99.75", "NA", "012", "elm"],
]
PRICES = np.array([1200.5, -300.25, 99.75])
PRICES = np.insert((PRICES - PRICES.mean()) / PRICES.std(), 1, 0)
INPUTS = np.column_stack(
    [np.array([-2, -1, 0, 3]) / 3.5**0.5, PRICES, [0, 1, 0, 0], np.eye(3)[[0, 1, 2, 0]], np.eye(3)[[0, 2, 0, 1]]]
)


def spelled(rows=ROWS, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


CLEAN = spelled()
EUROPEAN = spelled(delimiter=";").replace(".", ",")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(content, target="kind", **options):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return datasets.csv("t.csv", target, **options)[0]

    return call


def whole(table):
    return next(table.batches(len(table))())


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "semicolons and points": spelled(delimiter=";"),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "european thousands": EUROPEAN.replace("1200", "1.200"),
    "spaced thousands, and a true minus": EUROPEAN.replace("1200", "1\u202f200").replace("-", "−"),
    "quoted decimal commas": spelled([[cell.replace(".", ",") for cell in row] for row in ROWS]),
    "tabs": spelled(delimiter="\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "byte-order mark": "\ufeff" + spelled(quoting=csv.QUOTE_ALL),
    "CRLF": spelled(lineterminator="\r\n"),
    "CR": spelled(lineterminator="\r"),
    "no last line end": CLEAN[:-1],
    "empty rows": "\n,,,,\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "a title": 'Trees, by kind\nAs "sold\n\n' + CLEAN,
    "a padded title that names the target": "\ufeffkind;;;;\n;;;;\n" + EUROPEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "headers in another case": CLEAN.replace("kind", " KIND ").replace("price paid", "Price  Paid"),
    "spaces": CLEAN.replace(",", " , ").replace("São ", "São\xa0"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": CLEAN.replace("oak\n", "oak,\n"),
    "an index with no name": "".join(f"{number or ''},{line}" for number, line in enumerate(CLEAN.splitlines(True))),
    "R's missing value": CLEAN.replace("2,,", "2,NA,"),
    "decomposed accents": CLEAN.replace("ã", "a\u0303"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_is_read_as_a_clean_one(content, read):
    table = read(content)
    inputs, labels = whole(table)
    close(inputs, INPUTS, atol=1e-6)
    assert (table.classes, labels.tolist()) == (["elm", "oak"], [1, 0, 1, 0])
    assert "3 values ('NA', 'None', 'São Paulo')" in table.summary() and "('007', '012', '7')" in table.summary()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("99.75", "cheap"), {}, "line 5, column 'price paid': 'cheap' is not a number.*types"),
        ("Title\n\n" + CLEAN.replace("São ", '"São\n').replace("Paulo", 'Paulo"').replace("6,", "x,"), {}, "line 8, "),
        (CLEAN.replace("99.75", "inf"), {}, "line 5.*'inf'"),
        (CLEAN.replace("\n1,", "\n1%,").replace("\n2,", "\n2%,").replace("\n3,", "\n3%,"), {}, "'1%' is not a plain"),
        (CLEAN.replace("99.75", '"99,75"'), {}, "line 5.*another decimal mark"),
        ('a,kind\n"1,234",x\n"2,345",y\n', {}, "line 2, column 'a'.*decimals or thousands.*decimal"),
        ("a;kind\n1.234;x\n2.345;y\n", {}, "line 2, column 'a'.*decimals or thousands"),
        (CLEAN.replace("7,elm", "7,"), {}, "line 3, column 'kind': the target is missing"),
        ("a,y\n1,0.5\n2,NA\n3,1\n", {"target": "y"}, "line 3, column 'y': the target is missing"),
        ("a,y\n1,0.5\n2,high\n3,1\n", {"target": "y"}, "line 3, column 'y': 'high'.*task"),
        (CLEAN, {"task": "regression"}, "line 2, column 'kind': 'oak' is not a number"),
        (CLEAN.replace("1200.5", "1,200.5"), {}, "line 2 does not fit the header: it has 6 of 5"),
        ("A title\n" + CLEAN.replace("3,-300.25,", "3,"), {}, "line 5 does not fit the header: it has 4 of 5"),
        (CLEAN.replace("None", '"None'), {}, "line 3.*quotation mark"),
        (CLEAN.encode("cp1252"), {}, "not text in utf-8.*encoding"),
        (CLEAN, {"encoding": "ansi!"}, "encoding must be"),
        (CLEAN, {"target": "kinds"}, "no header with the column 'kinds'. Did you mean 'kind'"),
        (CLEAN, {"drop": ["regio"]}, "no column 'regio'. Did you mean 'region'"),
        (CLEAN, {"drop": ["kind"]}, "cannot be dropped"),
        (CLEAN, {"columns": []}, "no column to predict the target from"),
        (CLEAN, {"columns": "Size"}, "columns must be a list"),
        (CLEAN, {"types": {"Size": "date"}}, "'numeric', 'categorical'"),
        (CLEAN, {"types": {"kind": "numeric"}}, "set task"),
        (CLEAN, {"weight": "price paid"}, "line 3, column 'price paid': a weight must be"),
        (CLEAN.replace("code", "region"), {}, "2 columns called 'region'"),
        (CLEAN.replace("elm", "oak"), {}, "'oak' in every row"),
        ("a,kind\n" + "".join(f"{n % 2},name {n}\n" for n in range(30)), {}, "30 classes.*set task"),
        (CLEAN.splitlines()[0], {}, "no rows"),
        ("", {}, "no header"),
    ],
)
def test_what_is_ambiguous_is_named(content, options, message, read):
    with pytest.raises(SingaError, match=re.compile(message, re.DOTALL)):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("012,elm", "012,Elm"), "both 'Elm' and 'elm'"),
        ("id,kind\n" + "".join(f"{n},{n // 15}\n" for n in range(30)), "'id' only counts the rows"),
        ("a,kind\n" + "".join(f"{n},{n}.5\n" for n in range(6)) + ",18\n", "line 8.*total"),
    ],
)
def test_what_is_doubtful_gets_a_warning(content, message, read):
    with pytest.warns(UserWarning, match=message):
        read(content)


def test_a_stated_encoding_and_decimal_mark(read):
    for encoding in "cp1252", "utf-16":
        close(whole(read(EUROPEAN.encode(encoding), encoding=encoding))[0], INPUTS, atol=1e-6)
    assert "mean 1500," in read('a,kind\n"1,000",x\n"2,000",y\n', decimal=".").summary()
    assert "mean 1.5," in read('a,kind\n"1,000",x\n"2,000",y\n', decimal=",").summary()


@pytest.mark.parametrize(
    "convert", [lambda frame: frame, lambda frame: frame.convert_dtypes(), lambda frame: frame.astype(object)]
)
def test_a_dataframe_is_read_as_its_file(convert):
    frame = pd.read_csv(io.StringIO(CLEAN), dtype={"code": str}, keep_default_na=False, na_values=[""])
    table = datasets.Table(frame := convert(frame.set_axis([9, 4, 4, 1])), "kind")
    close(whole(table)[0], INPUTS, atol=1e-6)
    close(table.encode(frame.iloc[::-1, 3::-1].rename(columns=str.upper)), INPUTS[::-1], atol=1e-6)
    assert table.decode([[0.1, 0.9], [2, 1]]).tolist() == ["oak", "elm"]
    with pytest.raises(SingaError, match="row 1, column 'Size': 'big'"):
        table.encode(frame.assign(Size=[1, 2, 3, "big"]))


def test_columns_are_chosen_dropped_and_retyped(read):
    close(whole(read(CLEAN, columns=["region", "SIZE"]))[0], INPUTS[:, [0, 3, 4, 5]], atol=1e-6)
    close(whole(read(CLEAN, drop=["price paid", "code"]))[0], INPUTS[:, [0, 3, 4, 5]], atol=1e-6)
    retyped = read(CLEAN, columns=["Size", "code"], types={"size": "categorical", "code": "numeric"})
    close(whole(retyped)[0], np.column_stack([np.array([-1, -1, -1, 3]) / 3**0.5, np.eye(4)]), atol=1e-6)
    inputs, _, weights = whole(read(CLEAN, weight="Size"))
    close(inputs, INPUTS[:, 1:], atol=1e-6)
    assert weights.tolist() == [1, 2, 3, 6]


def test_an_unseen_category_is_none_of_the_others(read):
    table = read(CLEAN, columns=["region"])
    with pytest.warns(UserWarning, match="row 1, column 'region': 'Mars' did not occur"):
        close(table.encode(pd.DataFrame({"region": ["na", "Mars", None]})), [[1, 0, 0], [0, 0, 0], [0, 0, 0]])


def test_categories_that_other_programs_respell(read):
    table = read("a,b,kind\n1,TRUE,0\n2,FALSE,1\n", types={"a": "categorical"})
    close(table.encode(pd.DataFrame({"a": [2.0], "b": [True]})), [[0, 1, 0, 1]])


def test_columns_that_tell_nothing_take_no_inputs():
    rare = ["common"] * 10 + [f"rare {n}" for n in range(30)]
    columns = {"name": [f"n{n}" for n in range(40)], "same": 0.1, "empty": None, "rare": rare, "kind": [0, 1] * 20}
    table = datasets.Table(pd.DataFrame(columns), "kind")
    assert table.summary().count("left out") == 3
    assert whole(table)[0].tolist() == [[1]] * 10 + [[0]] * 30


@pytest.mark.parametrize(
    ("targets", "task", "classes"),
    [
        ([10, 9, -1] * 2, None, ["-1", "9", "10"]),
        ([1.0, 0.0] * 3, None, ["0", "1"]),
        ([True, False] * 3, None, ["False", "True"]),
        (["NA", "None", "007"] * 2, None, ["007", "NA", "None"]),
        ([25, 151, 346, 99, 12, 25], None, None),
        (list(range(21)) * 3, None, None),
        ([0.5, 1] * 3, None, None),
        ([0.5, 1] * 3, "classification", ["1", "0.5"]),
        ([1, 2] * 3, "regression", None),
    ],
)
def test_the_task(targets, task, classes):
    table = datasets.Table(pd.DataFrame({"x": np.arange(len(targets)) * 2, "y": targets}), "y", task=task)
    assert table.classes == classes
    labels = whole(table)[1]
    if classes:
        assert list(table.decode(np.eye(len(classes))[labels])) == [str(y).removesuffix(".0") for y in targets]
    else:
        close([labels.mean(), labels.std()], [0, 1], atol=1e-6)
        close(table.decode(labels), targets, atol=1e-4)


def test_statistics_come_from_the_training_part_alone():
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    values = np.random.default_rng(0).normal([1e9, 0, -5], [1, 1e-9, 30], (50, 3))
    rows = pd.DataFrame(values, columns=list("aby")).assign(row=range(50))
    parts = datasets.Table(rows, "y", weight="row").split(0.3)
    found = [whole(part) for part in parts]
    scaler = preprocessing.StandardScaler().fit(values[found[0][2].astype(int)])
    for inputs, labels, members in found:
        close(np.hstack([inputs, labels]), scaler.transform(values[members.astype(int)]), atol=1e-5)
    assert sorted(np.concatenate([members for *_, members in found])) == list(range(50))


@given(st.lists(st.integers(1, 40), min_size=2, max_size=8), st.floats(0.1, 0.6))
def test_the_split_takes_the_same_share_of_each_class(counts, fraction):
    counts = np.array([*counts, 30])
    labels = np.repeat(np.arange(len(counts)), counts)
    frame = pd.DataFrame({"x": np.arange(len(labels)) * 2, "y": labels})
    kept, held = (
        np.bincount(whole(part)[1], minlength=len(counts)) for part in datasets.Table(frame, "y").split(fraction)
    )
    assert (kept + held == counts).all() and kept.all() and (abs(held - fraction * counts) <= 1).all()


@given(
    st.lists(st.floats(-1e12, 1e12).map(lambda value: round(value, 2)), min_size=2, max_size=9, unique=True),
    st.sampled_from(
        [("{}", ".", ","), ("{:.2f}", ",", ";"), ("{:,.2f}", ".", ","), ("{:,.2f}", ",", "\t"), ("{:.15E}", ",", ";")]
    ),
)
def test_numbers_in_any_notation(tmp_path_factory, values, notation):
    form, mark, separator = notation
    marks = str.maketrans(".,", ",.") if mark == "," else {}
    rows = [[form.format(value).translate(marks), number % 2] for number, value in enumerate(values)]
    (path := tmp_path_factory.getbasetemp() / "numbers.csv").write_text(
        spelled([["x", "y"], *rows], delimiter=separator)
    )
    scaled = (values - np.mean(values)) / np.std(values)
    close(whole(datasets.csv(path, "y")[0])[0][:, 0], scaled, atol=0.02 if np.ptp(values) < 10 else 1e-4)


@given(st.text('ab,;\t"\n\r 01.-é\0\ufeff', max_size=40))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_text_gives_a_table_or_an_error_of_ours(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(f"a,b\n1,0\n2,1\n{text}".encode())
    try:
        inputs = whole(datasets.csv(path, "b")[0])[0]
    except SingaError as error:
        assert "any.csv" in str(error)
    else:
        assert np.isfinite(inputs).all() and len(inputs) >= 2


@pytest.mark.parametrize("twin", ["HIGH", "high.", "\uff48\uff49\uff47\uff48", "high\0", "\N{ZERO WIDTH SPACE}high"])
@pytest.mark.parametrize(("target", "noun"), [("level", "classes"), ("size", "categories")])
def test_two_spellings_of_one_name_get_a_warning(twin, target, noun):
    frame = pd.DataFrame({"level": ["high", "low", twin, "A+", "A-"], "size": [1.5, 2, 4, 3, 1]})
    with pytest.warns(UserWarning, match=f"'level' has both .* count as two {noun}"):
        datasets.Table(frame, target)
    datasets.Table(frame.drop(index=2), target)


def test_the_summary_shortens_a_long_category_inside_its_quotes():
    table = datasets.Table(pd.DataFrame({"note": ["x" * 40, "y"], "kind": ["a", "b"]}), "kind")
    assert f"2 values ('{'x' * 25}...', 'y')" in table.summary()

import csv
import pickle

import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.io.formats import to_json, write_csv
from ccr_ray.io.redaction import redact, without_password
from ccr_ray.io.storage import Location


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at postgresql://ccr:p@ss/w0rd@db:5432/x.", "at postgresql://db:5432/x."),
        ("s3://KEY:sec/ret@bucket/a", "s3://bucket/a"),
        ("postgresql://ccr:it's9x@db/m", "postgresql://db/m"),
        ("postgresql://ccr:12/ab@db/m", "postgresql://db/m"),
        ("http://jane@corp:pw123@db/m", "http://db/m"),
        ("https://token@host/a", "https://host/a"),
        ("db://h/x?sslmode=on&password=abc&b=1", "db://h/x?sslmode=on&password=***&b=1"),
        ("http://host:5000/img@2x.png", "http://host:5000/img@2x.png"),
        ("Bearer sk-0123456789", "Bearer ***"),
        ("the key is wJalrXUtnFEMI", "the key is ***"),
    ],
)
def test_credentials_are_removed(text, expected, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wJalrXUtnFEMI")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    assert redact(text) == expected


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("http://ccr:two words@h:5000", "http://h:5000"),
        ("postgresql://jane@corp:1/2 @x@db/m", "postgresql://jane@corp@db/m"),
        ("sqlite:////home/a@b/mlflow.db", "sqlite:////home/a@b/mlflow.db"),
    ],
)
def test_a_kept_uri_has_no_password(uri, expected):
    assert without_password(uri) == expected


def test_a_location_hides_credentials_from_people_but_not_from_workers():
    location = Location.of("s3://key:sec/ret@bucket/a b/?endpoint_override=host") / "c#1.png"
    assert str(location) == "s3://bucket/a b/c#1.png"
    assert "sec" not in repr(location)
    assert pickle.loads(pickle.dumps(location)).user == "key:sec/ret"


def test_local_paths_and_file_uris_agree(tmp_path):
    path = tmp_path / "a b%20?" / "c.txt"
    Location.of(path.as_uri()).write_text("one")
    Location.of(path).write_text("two")
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("c.txt", "two")]
    with pytest.raises(InputError, match="Cannot make the folder"):
        Location.of(path / "below").mkdir()


def test_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    plain = ["plain", 'a,"b"\nc', "-1", "+3", "-0.5", "-.5", "-1,5", "-1e-3", " -2"]
    formulas = ["=1+1", " @x", "-a", "+b", "-1+2", "-1-1", "-", "-e1", "-inf", "+1|cmd", "-1\n=2"]
    write_csv(Location.of(tmp_path / "table.csv"), ["=h", "\t1"], [[*plain, -0.5], formulas])
    with open(tmp_path / "table.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=h", "'\t1"]
    assert rows == [[*plain, "-0.5"], [f"'{formula}" for formula in formulas]]


def test_json_has_no_nan():
    assert to_json([float("nan"), 1.5]).split() == ["[", "null,", "1.5", "]"]

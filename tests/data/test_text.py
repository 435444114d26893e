import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.data.text import read_text
from tests.layouts import write

LEGACY = {
    "windows-1250": "żółty dziób",
    "cp1252": "a café’s awning",
    "latin-1": "Ärmel",
    "cp1251": "собака",
    "GBK": "猫\n狗",
    "cp949": "고양이",
    "Shift-JIS": "猫の耳",
    "utf-16-le": "a tail",
}


@pytest.mark.parametrize("encoding", LEGACY)
def test_a_legacy_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    text = LEGACY[encoding] + "\n"
    file = write(tmp_path / "c.txt", text.encode(encoding) + "x".encode(encoding))
    with pytest.raises(InputError, match=r"c\.txt.*--encoding"):
        read_text(file)
    assert read_text(file, encoding=encoding) == text + "x"


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_whatever_encoding_the_other_files_have(tmp_path, saved):
    for text in [*LEGACY.values(), "© mark"]:
        file = write(tmp_path / "c.txt", text.encode(saved))
        assert {read_text(file, encoding=e) for e in (None, "cp1250", "cp1252", "gbk")} == {text}


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_an_unknown_encoding_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"no encoding '{name}'"):
        read_text(write(tmp_path / "c.txt", "fur"), encoding=name)

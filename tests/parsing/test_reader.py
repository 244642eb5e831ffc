import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from isolcpuset.errors import InputError
from isolcpuset.parsing.reader import parse_document, parse_documents, read_text

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
)
BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 9)
)


@given(st.dictionaries(st.text(), values, max_size=4))
def test_json_and_yaml_read_back(document):
    assert parse_document(json.dumps(document)) == document
    assert parse_document(yaml.safe_dump(document)) == document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_windows(tmp_path, encoding):
    (tmp_path / "f").write_bytes("a: é\r\nb: 1\r\n".encode(encoding))
    assert read_text(tmp_path / "f") == "a: é\nb: 1\n"


@pytest.mark.parametrize(
    ("data", "message"), [(None, "cannot read"), (b"\x80", "not text"), (b"x" * 9, "larger than 8")]
)
def test_bad_files(tmp_path, data, message):
    if data:
        (tmp_path / "f").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "f", limit=8)


def test_empty_documents_are_dropped_and_dates_stay_text():
    text = "---\n---\nat: 2024-01-02T03:04:05Z\n---\n{flow: style}\n"
    assert parse_documents(text) == [{"at": "2024-01-02T03:04:05Z"}, {"flow": "style"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "line 2: the key 'a' appears twice"),
        ('{"a": 1, "a": 2}', "appears twice"),
        ("a: 1\n b: 2", "line 2"),
        ("a: 1\n---\na: 2", "2 documents, and the key 'a' appears twice"),
        ("a: 1\n---\n- 2", "2 documents"),
        pytest.param("[" * 65 + "]" * 65, "deeper than 64", id="deep JSON"),
        ("a: \0", "character"),
        ("!!python/name:os.getpid", "not plain data"),
        ("a: !!set {x}", "line 1: the tag '!!set' is not plain data"),
        ("a: !!pairs [{k: v}]", "'!!pairs' is not plain data"),
        ("a: !!omap [{k: v}]", "'!!omap' is not plain data"),
        ("a: !!binary eA==", "'!!binary' is not plain data"),
        pytest.param(f"? 0x{'f' * 4000}\n: 1\n---\n" * 2, "appears twice", id="huge key"),
        pytest.param("[" * 100_000, "nested deeper|nesting depth", id="deep"),
        pytest.param(BOMB, "aliases expand", id="bomb"),
        ("&a [*a]", "aliases expand"),
        ("a: !!bool maybe", "tag"),
        ("a: !!int ''", "tag"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(InputError, match=message):
        parse_document(text)

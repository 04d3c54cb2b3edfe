import pytest

from extender import InputError
from extender.documents import parse_documents, read_file


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("yes", True), ("Off", False), ("~", None), ("", None), ("0x10", 16), ("010", 8), ("1_000", 1000)],
        *[("1e3", 1000), ("0.5", 0.5), ("2024-01-02", "2024-01-02"), ("1:30", "1:30"), ("'yes'", "yes"), ("=", "=")],
    ],
)
def test_scalars_are_read_as_kubernetes_reads_them(text, value):
    assert parse_documents(f"a: {text}".encode(), "f") == [{"a": value}]


@pytest.mark.parametrize(
    "text", ["---\na: 1\n---\n# nothing\n---\na: 2\n", '{"a": 1}\n{\n "a": 2\n}', "{a: 1}\n---\n{a: 2}"]
)
def test_a_file_may_hold_several_documents(text):
    assert parse_documents(text.encode(), "f") == [{"a": 1}, {"a": 2}]


def test_a_merged_key_may_be_overridden_and_merged_again():
    text = b"deep: {a: &a {on: 1}, b: &b {<<: *a, on: 2}}\nc: {<<: *b}"
    assert parse_documents(text, "f") == [{"deep": {"a": {"on": 1}, "b": {"on": 2}}, "c": {"on": 2}}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_is_read(tmp_path, encoding):
    (path := tmp_path / "f").write_bytes("a: Zürich\r\n".encode(encoding))
    assert parse_documents(read_file(path), "f") == [{"a": "Zürich"}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a: 1\na: 2", "line 2: .*appears twice"),
        (b"a:\n\tb: 1", "line 2: .*not tabs"),
        (b"a: 1\n{{- if .Values.b }}\nb: 2", "line 2: this is an unrendered template"),
        (b"a: 1\nb: Z\xfcrich", "line 2: not valid UTF-8"),
        (b"a: " + b"[" * 300 + b"]" * 300, "nested more than 200"),
        (b"```yaml\na: 1\n```", "line 1: .*Markdown fence"),
        (b'{"a": [1,\n', "not valid YAML or JSON"),
    ],
    ids=["repeated key", "tab", "template", "latin-1", "deep", "fence", "cut off"],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, data, message):
    (path := tmp_path / "f").write_bytes(data)
    with pytest.raises(InputError, match=message):
        parse_documents(read_file(path), "f")

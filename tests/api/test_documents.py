"""Reading the YAML that people write."""

import pytest

from fleetqueue.api.documents import MAX_BYTES, BadDocument, read_mapping
from tests.table import table

YAML, TABBED_JSON = "a:\n  b: é\n", '{\n\t"a": {\n\t\t"b": "é"\n\t}\n}\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@table(
    "text",
    {
        "YAML": YAML,
        "Windows line ends": YAML.replace("\n", "\r\n"),
        "empty documents around it": f"---\n---\n# note\n{YAML}---\n",
        "JSON indented with tabs": TABBED_JSON,
    },
)
def test_a_mapping_is_read_however_it_was_saved(text, encoding):
    assert read_mapping(text.encode(encoding)) == {"a": {"b": "é"}}


@table(
    "data, cause",
    {
        "a repeated key": (b"a: 1\na: s3cret", "line 2 repeats"),
        "an open quote": (b"a: 1\nb: 's3cret", "not valid YAML at line 2"),
        "two documents": (b"a: s3cret\n---\nb: 2", "2 YAML documents"),
        "no mapping": (b"s3cret", "not a YAML mapping"),
        "another encoding": (b"a: s3cret\xe9", "save it as UTF-8"),
        "a Python object": (b"a: !!python/name:s3cret ''", "not valid YAML at line 1"),
        "an impossible date": (b"a: 1\nb: 2030-13-45", "line 2 has an impossible"),
        "a tag that does not fit": (b"a: !!bool s3cret", "line 1 has an impossible"),
        "nesting without end": (b"a: 1\nb: " + b"[" * 2000 + b"]" * 2000, "line 2 is nested over"),
        "and at the size limit": (b"{a: " * (MAX_BYTES // 4), "line 1 is nested over"),
        "merges without end": (
            b"a: [&m0 {}%b]\n<<: *m1999"
            % b"".join(b", &m%d {<<: *m%d}" % (n + 1, n) for n in range(1999)),
            "nest too deeply",
        ),
        "too much": (b"#" * (MAX_BYTES + 1), "larger than 1 MiB"),
    },
)
def test_a_fault_is_placed_and_never_quoted(data, cause):
    with pytest.raises(BadDocument, match=cause) as raised:
        read_mapping(data)
    assert "s3cret" not in str(raised.value)

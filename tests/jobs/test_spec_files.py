"""Spec files as people save them, and what YAML must not be able to do."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_ferry.core.jobs.lint import load_specs
from airflow_ferry.dag_factory import load_requests

SPEC = """\
sequences:
  café:
    request: yes
    args:
      required:
      optional:
        - name: size
          desc: |
            Größe
          default: 175
    nodes:
      one:
        category: job
        type: t
        args:
        sets: []
"""


def load(folder, content, name="spec.yaml"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_specs(folder)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yml", SPEC),
        ("A.YAML", SPEC),
        ("crlf.yaml", SPEC.replace("\n", "\r\n")),
        ("bom.yaml", SPEC.encode("utf-8-sig")),
        ("bom-and-marker.yaml", ("---\r\n" + SPEC).encode("utf-8-sig")),
        ("utf-16.yaml", SPEC.encode("utf-16")),
        ("markers.yaml", f"---\n{SPEC}---\n"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_file_loads_however_it_was_saved(tmp_path, name, content):
    specs = load(tmp_path, content, name)
    (request,) = specs.requests
    size = request.args["size"]
    assert (request.name, size.default, size.description) == ("café", "175", "Größe\n")
    assert specs.problems == []


@pytest.mark.parametrize("text", ["yes", "no", "175", "010", "1.10", "1e3", "12:30", "2026-01-01"])
def test_scalars_stay_text(tmp_path, text):
    conditional = f"category: conditional\n        if: size\n        eq:\n          {text}: noop"
    spec = SPEC.replace("175", text).replace("category: job\n        type: t", conditional)
    (request,) = load(tmp_path, spec).requests
    assert request.args["size"].default == text
    assert list(request.nodes["one"].arms) == [text]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("500ms", 0.5),
        ("1m30s", 90),
        ("1.5h", 5400),
        ("0", 0),
        ("250000µs", 0.25),
        ("1m1ms", 60.001),
    ],
)
def test_durations_are_gos(tmp_path, text, seconds):
    specs = load(tmp_path, f"{SPEC}        retry: 1\n        retryWait: {text}\n")
    assert specs.problems == []
    assert specs.requests[0].nodes["one"].retry_wait == pytest.approx(seconds)


def test_anchors_and_merges_work(write_spec):
    folder = write_spec("""
        a:
          nodes:
            one: &base {category: job, type: t, retry: 2}
            two: {retry: 5, <<: *base, deps: [one]}
    """)
    specs = load_specs(folder)
    two = specs.sequences["a"].nodes["two"]
    assert (two.type.text, two.retry, specs.problems) == ("t", 5, [])


def test_hidden_and_other_files_are_left_alone(tmp_path):
    (tmp_path / "..data").mkdir()
    for name in ("..data/spec.yaml", "._spec.yaml", "spec.yaml~", "notes.md"):
        (tmp_path / name).write_text("[")
    (tmp_path / "empty.yaml").write_text("# nothing yet\n")
    assert load(tmp_path, SPEC).problems == []


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(80))

UNREADABLE = {
    "a Python tag": (SPEC.replace("175", "!!python/name:os.getcwd ''"), 10, "no YAML tags"),
    "an include": ("sequences: !include other.yaml", 1, "no YAML tags"),
    "size": (SPEC + "#" * 1_000_000, 1, "over 1,000,000 bytes"),
    "doubling aliases": (LAUGHS, 16, "aliases written out"),
    "a long text repeated": (f"a: &a {'x' * 900_000}\nb: [*a, *a]", 2, "aliases written out"),
    "an alias of itself": ("a: &a [*a]", 1, "needs a whole &a"),
    "nesting": ("- " * 400_000, 1, "nested over 32"),
    "tabs": ("sequences:\n\ta:", 2, "Indent with spaces"),
    "another encoding": (SPEC.encode("cp1252"), 2, "Save it as UTF-8"),
    "two documents": (f"{SPEC}---\n{SPEC}", 18, "second YAML document"),
    "a template": (SPEC.replace("175", "{{ ds }}"), 10, "Quote text that starts with {"),
    "a NUL": (SPEC.replace("175", r'"C:\0"'), 10, "single quotes"),
    "a list": ("- a", 1, "must be a map"),
    "another root key": (SPEC.replace("sequences", "sequence"), 1, "no key `sequences`"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, case):
    content, line, cause = UNREADABLE[case]
    specs = load(tmp_path, content)
    assert specs.requests == []
    assert (specs.problems[0].severity, specs.problems[0].line) == ("error", line)
    assert cause in specs.problems[0].message


WORDS = st.sampled_from(
    ["", "~", "[]", "{}", "[[x]]", "{x: [y]}", "[~]", "x", "0", "noop", "visit"]
)


@given(changes=st.lists(st.tuples(st.integers(0, 200), WORDS), min_size=1, max_size=6))
def test_no_wrong_value_raises_or_goes_unshown(changes, tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("specs")
    for file in (pytestconfig.rootpath / "tests/jobs/fixtures/specs").iterdir():
        lines = file.read_text().splitlines()
        for number, word in changes:
            key, colon, _ = lines[number % len(lines)].partition(": ")
            if colon and "{" not in key:
                lines[number % len(lines)] = f"{key}: {word}"
        (folder / file.name).write_text("\n".join(lines))
    shown = "".join(dag.doc_md or "" for dag in load_requests(folder).values())
    errors = [str(p) for p in load_specs(folder).problems if p.severity == "error"]
    assert [error for error in errors if error not in shown] == []

"""Each case marks the lines to be reported with `# E:` or `# W:` and part of the message."""

import re
import sys

import pytest
from click.testing import CliRunner

from airflow_ferry.cli import main
from airflow_ferry.core.jobs.lint import load_specs

JOB = "{category: job, type: t}"

CASES = {
    "wrong field types": """
        a:
          request: maybe  # E: must be true or false
          args: [x]  # E: must be a map with the keys required
          nodes:
            one: text  # E: A node must be a map
            two:
              category: job
              type: [t]  # E: must be text
              deps: one  # E: must be a list
              sets: [x]  # E: must be a map with the keys arg, as
              retry: -1  # E: whole number of 0 or more
        b: text  # E: A sequence must be a map
    """,
    "unknown and repeated keys": f"""
        a:
          reqest: true  # W: Did you mean 'request'
          nodes:
            one: {JOB}
            one:  # W: 'one' is repeated
              category: job
              type: t
              retrywait: 1s  # W: Did you mean 'retryWait'
    """,
    "sequence args": f"""
        a:
          args:
            required:
              - desc: nameless  # E: has no name
              - {{name: x, default: 1}}  # E: has a default
              -  # E: is empty
            optional:
              - name: y  # E: optional arg 'y' has no default
              - {{name: x, default: ""}}  # E: declared twice
            static:
              - {{name: z, default: ~}}  # E: static arg 'z' has no default
          nodes: {{one: {JOB}}}
    """,
    "no nodes": """
        a:  # E: has no nodes
        b:
          nodes: {}  # E: has no nodes
    """,
    "acl": f"""
        a:
          acl:  # E: `acl` is not supported
            - admin: true  # E: has no role
            - {{role: dba, admin: true, ops: [start]}}  # E: Remove `admin` or `ops`
            - role: dba  # E: listed twice
              ops: [pause]  # E: 'pause' is not an op
          nodes: {{one: {JOB}}}
        open:
          acl: []
          nodes: {{one: {JOB}}}
    """,
    "schedules": f"""
        a:
          schedule: "@daily"  # E: Only a request
          nodes: {{one: {JOB}}}
        b:
          request: true
          schedule: 0 2 * * *  # E: nobody to give it x
          args: {{required: [{{name: x}}]}}
          nodes: {{one: {JOB}}}
        c: {{request: true, schedule: nightly, nodes: {{one: {JOB}}}}}  # E: cron expression
        d: {{request: true, schedule: 0 0 31 2 *, nodes: {{one: {JOB}}}}}  # E: cron expression
        e: {{request: true, schedule: 0 0 2 * * *, nodes: {{one: {JOB}}}}}  # E: five fields
        f: {{request: true, schedule: R 2 * * *, nodes: {{one: {JOB}}}}}  # E: cron expression
        g: {{request: true, schedule: 0 2 * mar fri, nodes: {{one: {JOB}}}}}
    """,
    "an input that `if` would replace": """
        a:
          args: {required: [{name: x}, {name: y}, {name: xs}]}
          nodes:
            n1: {category: conditional, if: x, eq: {a: noop}, each: ["xs:x"]}  # E: would replace
            n2: {category: conditional, if: x, eq: {a: noop}, args: [{expected: x}]}
            n3:
              category: conditional
              if: x
              eq: {a: noop}
              args: [{expected: x, given: y}]  # E: would replace
    """,
    "each over a default": """
        a:
          args: {optional: [{name: xs, default: "[1, 2]"}]}
          nodes:
            one: {category: job, type: t, each: ["xs:x"]}  # W: the default of 'xs' is text
    """,
    "kinds of node": """
        a:
          args: {required: [{name: x}]}
          nodes:
            n1: {type: t}  # E: no `category`
            n2: {category: jobs, type: t}  # E: Did you mean 'job'
            n3: {category: job}  # E: Add `type`
            n4: {category: sequence}  # E: Add `type`
            n5: {category: job, type: t, if: x}  # E: takes no `if`
            n6: {category: sequence, type: noop, eq: {y: noop}}  # E: takes no `eq`
            n7: {category: conditional, type: t, if: x, eq: {y: noop}}  # E: takes no `type`
            n8: {category: conditional, eq: {y: noop}}  # E: needs `if`
            n9: {category: conditional, if: x}  # E: needs `eq`
            n10: {category: conditional, if: x, eq: {y: }}  # E: Name a sequence for 'y'
    """,
    "calls": f"""
        a:
          args: {{required: [{{name: x}}, {{name: xs}}]}}
          nodes:
            n1: {{category: sequence, type: calee}}  # E: Did you mean 'callee'
            n2: {{category: sequence, type: callee}}  # E: 'callee' requires 'x'
            n3: {{category: sequence, type: callee, each: ["xs:x"]}}
            n4:
              category: conditional
              if: xs
              args:
                - expected: x
              eq:
                y: callee
                n: absent-from-here  # E: no sequence 'absent-from-here'
        callee:
          args: {{required: [{{name: x}}]}}
          nodes: {{one: {JOB}}}
    """,
    "an input that nothing takes": f"""
        a:
          args: {{required: [{{name: x}}]}}
          nodes:
            n1: {{category: sequence, type: b, args: [{{expected: x}}]}}  # W: No callee has
        b:
          args: {{static: [{{name: x, default: 1}}]}}
          nodes: {{one: {JOB}}}
    """,
    "args, sets and each": """
        a:
          args: {required: [{name: x}, {name: y}, {name: xs}, {name: ys}, {name: zs}]}
          nodes:
            one:
              category: job
              type: t
              args:
                -  # E: is empty
                - given: x  # E: Add `expected`
                - expected: x
                - {expected: x, given: y}  # E: two values as 'x'
              sets:
                - null  # E: is empty
                - as: p  # E: Add `arg`
                - {arg: p, as: r}
                - {arg: q, as: r}  # E: two values as 'r'
              each:
                - xs  # E: list:element
                - xs:a:b  # E: list:element
                - xs: e  # E: Remove any ': '
                - xs:e
                - ys:e  # E: two values as 'e'
                - zs:x  # E: two values as 'x'
    """,
    "parallel and retry": """
        a:
          args: {required: [{name: xs}]}
          nodes:
            n1: {category: job, type: t, each: ["xs:x"], parallel: 0}  # E: 1 or more
            n2: {category: job, type: t, each: ["xs:x"], parallel: max}  # E: 1 or more
            n3: {category: job, type: t, parallel: 2}  # E: Add `each`
            n4: {category: job, type: t, retry: 1, retryWait: 10}  # E: must be a duration
            n5: {category: job, type: t, retryWait: 1s}  # E: Add `retry`
            n6: {category: job, type: t, retry: 0, retryWait: 1s}  # E: Add `retry`
            n7: {category: job, type: t, retry: 1, retryWait: 999999999h}  # E: Shorten it
    """,
    "names used twice": """
        a:
          args: {required: [{name: x}, {name: xs}, {name: ys}]}
          nodes:
            one:
              category: job
              type: t
              args:
                - {expected: p, given: x}
                - {expected: q, given: x}  # W: 'x' under two names
                - expected: ys
              each:
                - xs:e
                - xs:f  # W: 'xs' under two names
                - ys:g  # W: 'ys' under two names
              sets:
                - {arg: out, as: r}
                - {arg: out, as: s}  # W: 'out' under two names
                - arg: x  # W: also set by the sequence's args
            two: {category: job, type: t, sets: [{arg: r}]}  # W: also set by the node 'one'
    """,
    "deps": """
        a:
          nodes:
            one: {category: job, type: t, deps: [two]}  # E: one -> two -> one
            two: {category: job, type: t, deps: [one]}
            self: {category: job, type: t, deps: [self]}  # E: self -> self
            three: {category: job, type: t, deps: [twoo]}  # E: no such node. Did you mean 'two'
    """,
    "args that are not set yet": """
        a:
          args: {required: [{name: cluster}]}
          nodes:
            find: {category: job, type: t, sets: [{arg: hosts}]}
            between: {category: job, type: t, deps: [find]}
            fine: {category: job, type: t, each: ["hosts:h"], deps: [between]}
            racing: {category: job, type: t, each: ["hosts:h"]}  # E: add that node to `deps`
            typo: {category: job, type: t, args: [{expected: clutser}]}  # E: mean 'cluster'
            test: {category: conditional, if: zzz, eq: {a: noop}}  # E: 'zzz' is not set
    """,
    "sets of a callee": f"""
        a:
          args: {{required: [{{name: x}}]}}
          nodes:
            n1: {{category: sequence, type: sets, sets: [{{arg: out, as: one}}]}}
            n2:
              category: conditional
              if: x
              eq: {{a: sets, b: does-not}}
              sets: [{{arg: out}}]  # E: 'does-not' does not set 'out'
        sets: {{nodes: {{one: {{category: job, type: t, sets: [{{arg: inner, as: out}}]}}}}}}
        does-not: {{nodes: {{one: {JOB}}}}}
    """,
    "sequences that call each other or a broken one": """
        a:  # E: a -> b -> a
          nodes: {n: {category: sequence, type: b}}
        b:
          nodes: {n: {category: sequence, type: a}}
        c:
          nodes: {n: {category: sequence, type: b}}  # E: 'b' has errors
        d:
          nodes: {n: {category: sequence, type: c}}  # E: 'c' has errors
    """,
    "an id that Airflow would refuse": f"""
        a:  # E: is over 200 characters
          request: true
          nodes: {{{"n" * 201}: {JOB}}}
    """,
}


@pytest.mark.parametrize("case", CASES)
def test_every_problem_is_reported_at_its_line(case, write_spec):
    file = write_spec(CASES[case]) / "spec.yaml"
    expected = [
        (number, {"E": "error", "W": "warning"}[mark[1]], mark[2])
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if (mark := re.search("# ([EW]): (.*)", line))
    ]
    problems = load_specs(file.parent).problems
    assert [(p.file, p.line, p.severity) for p in problems] == [(file, *e[:2]) for e in expected]
    for problem, (_, _, part) in zip(problems, expected, strict=True):
        assert part in problem.message


def test_a_name_in_two_files_names_both(write_spec):
    write_spec(f"a: {{nodes: {{one: {JOB}}}}}", "first.yaml")
    folder = write_spec(f"a: {{nodes: {{one: {JOB}}}}}", "sub/second.yaml")
    (problem,) = load_specs(folder).problems
    assert str(problem) == (
        f"{folder}/sub/second.yaml:2: error: a: {folder}/first.yaml:2 has a sequence of this "
        "name too. Rename one."
    )


@pytest.mark.parametrize(("calls", "levels"), [(2, 60), (1, 2000)])
def test_calls_past_the_limits_are_refused(write_spec, calls, levels):
    def level(number):
        callee = f"s{number + 1}" if number < levels else "noop"
        nodes = ", ".join(f"n{n}: {{category: sequence, type: {callee}}}" for n in range(calls))
        return f"s{number}: {{request: {number == 0}, nodes: {{{nodes}}}}}\n"

    specs = load_specs(write_spec("".join(map(level, range(levels + 1)))))
    assert "The limits are 1,000 and 32" in specs.problems_of("s0")[-1].message


def lint(*args):
    return CliRunner().invoke(main, ["lint", *map(str, args)])


def test_the_command_reports_all_stages_in_one_pass(write_spec):
    write_spec("a: [", "1.yaml")
    write_spec("b: {nodes: {one: {category: job}}}", "2.yaml")
    folder = write_spec("c: {nodes: {one: {category: job, type: t, deps: [one]}}}", "3.yaml")
    result = lint(folder)
    *lines, summary = result.output.splitlines()
    assert [line.split(":")[0] for line in lines] == [f"{folder}/{n}.yaml" for n in (1, 2, 3)]
    assert (summary, result.exit_code) == ("0 requests, 3 errors, 0 warnings", 1)


def test_only_strict_fails_on_a_warning(specs, write_spec):
    assert lint(specs, "--strict").output == "4 requests, 0 errors, 0 warnings\n"
    write_spec(f"a: {{colour: red, nodes: {{one: {JOB}}}}}")
    assert (lint(specs).exit_code, lint(specs, "--strict").exit_code) == (0, 1)


def test_a_folder_without_specs_is_an_error(tmp_path):
    result = lint(tmp_path)
    assert result.exit_code == 1
    assert "There are no specs" in result.output


def test_jobs_checks_types_without_creating_any(write_spec, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    folder = write_spec("""
        a:
          nodes:
            one: {category: job, type: host/find}
            two: {category: job, type: host/fnid}
            three: {category: job, type: noop}
    """)
    (folder.parent / "beside.py").write_text("from tests.jobs.fixtures.journal_jobs import Factory")
    assert lint(folder).exit_code == 0
    assert lint(folder, "--jobs", "beside").output.splitlines() == [
        f"{folder}/spec.yaml:5: error: a: two: There is no job type 'host/fnid'. Did you mean "
        "'host/find'?",
        "0 requests, 1 error, 0 warnings",
    ]
    missing = lint(folder, "--jobs", "absent")
    assert missing.exit_code == 1
    assert "'absent' was not found" in missing.output

import pytest

from temp_project import DOUBLE_C


def rendered(project, text, **details):
    project.kernel(text=text, **details)
    project.run("render")
    (path,) = project.root.glob("generated/double/*/loop.c")
    return path.read_text()


def test_what_a_template_sees(project):
    facts = "{{ T }} {{ T.name }} {{ T.size }} {{ T == 'f64' }} {{ target.name }} {{ name }}"
    facts += " {{ log2(tile) }}"
    text = rendered(
        project,
        facts + " {{ target.vector_bytes }} {{ cdiv(tile, 2) }} {{ fast }}\n{{ signature }}\n",
        top="types: {T: float64}",
        keys="tunables: {tile: 5, fast: true}\ntargets: x86-64-v3",
    )
    assert "\ndouble float64 8 1 x86-64-v3 double_main 3 32 3 1\n" in text
    assert "void double_main(const float *restrict x, float *restrict out, int64_t n)" in text


def test_only_lines_of_nothing_but_tags_vanish(project):
    template = """\
        first
          {% for i in range(2) %}
          {# gone #}
        #pragma {% if i %}one{% else %}zero{% endif %}
          {% endfor %}
        #include <a> {# a remark
        over two lines #}
        {% raw %}{# kept #}
        {% endraw %}
        last
    """
    wanted = "first\n#pragma zero\n#pragma one\n#include <a>\n{# kept #}\nlast\n"
    assert wanted in rendered(project, template)


def test_includes_are_found_beside_the_template_and_then_in_kernels(project):
    project.write("kernels/both.j2", "far\n")
    project.write("kernels/double/both.j2", "near\n")
    project.write("kernels/shared/macros.j2", "{% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}")
    template = '{% import "shared/macros.j2" as m %}\n{% include "both.j2" %}\n{{ m.twice("ab") }}'
    assert "near\nabab\n" in rendered(project, template)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{{ unrol }}", "'unrol' is undefined"),
        ("{% for i in range(unrol) %}{% endfor %}", "'unrol' is undefined"),
        ("{{ 9 ** (9 ** 9) }}", "grows past"),
        ("{{ 'x' * 10 ** 12 }}", "at most 16,777,216 characters"),
        ("{% for i in range(999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", "may loop"),
        ("{% fro i in x %}", "unknown tag 'fro'"),
        ("{{ 1 // 0 }}", "by zero"),
        ('{% include "lost.j2" %}', "kernels/double/lost.j2 does not exist"),
    ],
)
def test_errors_give_file_line_and_cause(project, line, cause):
    project.kernel(text=f"{DOUBLE_C}{line}\n")
    output = project.fail()
    assert "kernels/double/loop.c.j2:5: " in output
    assert cause in output
    assert [row["status"] for row in project.report()] == ["failed"]

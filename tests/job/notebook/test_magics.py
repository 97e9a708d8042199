import ast

import pytest

from preflight.job.notebook.magics import as_python


@pytest.mark.parametrize(
    "cell",
    [
        "!ls -l",
        "if x:\n    !echo one \\\n two\n    y = 1",
        "found = !ls",
        "%env A=1\nx = 1",
        "%%bash\necho 'it is\n",
        "%%writefile a.yaml\na: 1\n",
        "  x = 1\n  y = 2",
        "x = (7\n% 2)",
        "x = (1\n!= 2)",
        'x = """\n!not a command\n%%nor this\n"""\n!ls',
        "x = '#('  # it's (\n!ls",
        "x = 'a\\'(' + \\\n  'b'\n!ls",
        "x = 5 % 2",
        "cd = 1\nls = cd",
    ],
)
def test_a_cell_becomes_what_ipython_makes_of_it(cell):
    def shape(code):
        return ast.dump(ast.parse(code)).replace("getoutput", "system")

    transformer = pytest.importorskip("IPython.core.inputtransformer2").TransformerManager()
    assert shape(as_python(cell)) == shape(transformer.transform_cell(cell))


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%%capture\nx = 1", "x = 1"),
        ("#@title Set up\n%%capture out\n%%time\nx = 1", "x = 1"),
        ("%time x = 1", "x = 1"),
        ("x?", "pass"),
        ("x = 1\r\ny = 2", "x = 1\ny = 2"),
        ("pip install a", "get_ipython().run_line_magic('pip', 'install a')"),
    ],
)
def test_what_only_wraps_python_is_passed_over(cell, python):
    assert as_python(cell) == python

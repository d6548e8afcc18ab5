"""Runs the Python blocks of a Markdown page, in order and in one namespace.

A block with `>>>` is a doctest. As a script: python -m tests.pages docs/tapes.md
"""

import doctest
import linecache
import re
import sys
import warnings
from pathlib import Path

import autotape as at

_BLOCK = re.compile(r"^```(?:python|pycon)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


class _Checker(doctest.OutputChecker):
    """Compares an error by its class's bare name and its message, as users see no private path."""

    def check_output(self, want, got, optionflags):
        return super().check_output(want, got, optionflags) or super().check_output(
            want, re.sub(r"^autotape\.[\w.]*\.(?=\w+: )", "", got), optionflags
        )


def run_doctest(text, namespace, path, line):
    """`text` starts after `line` lines of the file at `path`."""
    test = doctest.DocTestParser().get_doctest(text, {}, Path(path).name, str(path), line)
    test.globs, report = namespace, []
    runner = doctest.DocTestRunner(_Checker(), verbose=False, optionflags=_FLAGS)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)


def run_page(path):
    text, namespace = Path(path).read_text(encoding="utf-8"), {"__name__": "__page__"}
    for block in _BLOCK.finditer(text):
        code, line = block[1], text.count("\n", 0, block.start(1))
        if re.search(r"^>>> ", code, re.MULTILINE):
            run_doctest(code, namespace, path, line)
        else:
            file, code = f"{line}:{path}", "\n" * line + code  # its loops can then be rolled
            linecache.cache[file] = len(code), None, code.splitlines(keepends=True), file
            exec(compile(code, file, "exec"), namespace)


if __name__ == "__main__":
    warnings.simplefilter("error", at.AutotapeWarning)
    run_page(sys.argv[1])

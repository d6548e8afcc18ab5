import itertools
import linecache

_numbers = itertools.count()


def run_cell(source, **names):
    """The globals after running `source`, which is known to `linecache` as a notebook's cell is."""
    file = f"<cell {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {"__name__": "cell", **names}
    exec(compile(source, file, "exec"), scope)
    return scope

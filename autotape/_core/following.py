"""Who follows a value, and what happens when another thread computes with it.

Another thread may be helping a tape or minding its own business with a shared source, and only
the fate of its results tells which. So they are marked, and using one under that tape is an error.
"""

from autotape._core.context import Context, Recorder, current, has_recorded
from autotape._core.cures import diagnose
from autotape._core.errors import EscapeError
from autotape._core.links import Follower, Link, Nodes, TapeTensor, attach_to_new

_THREAD_CURE = "Start its work from inside the block, with contextvars.copy_context().run(f, ...)."


class Unseen(Follower):
    """Marks values that were computed out of the sight of `home`, from values that it follows.

    If not `certain`, they came from a variable that `home` would have watched on sight.
    """

    complaint = (
        "this value was computed in another thread or task from a value that is being "
        f"differentiated, so its derivative was not recorded. {_THREAD_CURE}"
    )

    def __init__(self, home: Follower, certain: bool = True) -> None:
        self.home, self.certain = home, certain


# The open tapes, of all threads, that watch the variables which they see being read.
VARIABLE_WATCHERS: set[Recorder] = set()


def links_of(node: TapeTensor | None) -> list[Link]:
    links, link = [], node._link if node else None
    while link is not None:
        links.append(link)
        link = link.next
    return links


def is_followed(node: TapeTensor | None) -> bool:
    """Whether a recorder that is active here follows the value."""
    if node is None or not (active := current().recorders):
        return False
    for link in links_of(node):
        if link.recorder in active and link.recorder.open and link.recorder.follows(link):
            return True
    return False


def unseen_by(nodes: Nodes, context: Context) -> list[Unseen]:
    """A mark for each open recorder of another thread or task that follows any of the values."""
    found: dict[Follower, Unseen] = {}
    for node in nodes:
        link = node._link if node else None
        while link is not None:
            home = recorder = link.recorder
            if type(recorder) is Unseen:
                home = recorder.home
                if home in context.recorders and home.open:
                    reject_unseen(node, home)
            if home.open and home not in context.entered and recorder.follows(link):
                mark = recorder if type(recorder) is Unseen else Unseen(home)
                if mark.certain or home not in found:
                    found[home] = mark
            link = link.next
    return list(found.values())


def is_followed_elsewhere(node: TapeTensor | None) -> bool:
    return any(mark.certain for mark in unseen_by([node], current()))


def mark_unseen(node: TapeTensor, mark: Unseen) -> None:
    attach_to_new(node, Link(), mark)


def read_unseen(variable: TapeTensor) -> TapeTensor:
    """The node for a read of a variable outside all scopes, while `VARIABLE_WATCHERS` are open."""
    node = TapeTensor(variable.shape, variable.dtype)
    possible = [Unseen(home, certain=False) for home in tuple(VARIABLE_WATCHERS)]
    for mark in unseen_by([variable], current()) + possible:
        mark_unseen(node, mark)
    return node


def reject_unseen(node: TapeTensor | None, home: Follower) -> None:
    for link in links_of(node):
        if isinstance(link.recorder, Unseen) and link.recorder.home is home:
            raise EscapeError(link.recorder.complaint)


def check_deliberate_escape(node: TapeTensor | None) -> None:
    if any(link.recorder.probing and link.recorder.follows(link) for link in links_of(node)):
        raise EscapeError(
            "a custom rule called .numpy() on a tangent or gradient, so it cannot be transposed to "
            "serve the other mode. Write it with NumPy functions on the tensors that it is given."
        )


def check_escape(node: TapeTensor | None, action: str) -> None:
    """Raise if `action`, which yields plain data, would silently lose a derivative."""
    if node is None:
        return
    if is_followed(node):
        cause, cure = diagnose(action, "To drop it on purpose, use x.numpy().")
        raise EscapeError(f"{cause} would drop the derivative. {cure}")
    if is_followed_elsewhere(node) and not has_recorded.get():
        raise EscapeError(
            f"{action} would drop the derivative of a value that another thread or task is "
            f"differentiating. {_THREAD_CURE}"
        )

"""What a pod says in its `isolcpuset.io/gang` annotation."""

from functools import lru_cache
from typing import Annotated

from isolcpuset.errors import InputError
from isolcpuset.parsing import spelling
from isolcpuset.parsing.reader import naming_the_unseen, parse_document
from isolcpuset.parsing.values import Flag, Record, count, matching

#: Members of a gang.
MAX_SIZE = 16_384
#: A gang's annotation.
MAX_BYTES = 4096

_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,%d}[A-Za-z0-9])?"
LABEL_KEY = rf"([a-z0-9][-a-z0-9.]{{0,252}}/)?{_WORD % 61}"
Size = Annotated[int, count(MAX_SIZE, least=1)]
NodeLabel = Annotated[
    str, matching(f"({LABEL_KEY})?", "a node label", "write it as example.com/rack")
]
Name = Annotated[str, matching(f"({_WORD % 251})?", "a name", "use letters, digits and -_.")]


class GangSpec(Record, frozen=True):
    #: By default the pod's controller. A JobSet of several Jobs needs one.
    name: Name = ""
    #: None is bound until this many fit together.
    size: Size = 0
    #: A node label, of which all members share one value.
    within: NodeLabel = ""
    #: Whether all members must hold NICs at the same positions.
    rails: Flag = False


def parse_gang(text: str) -> GangSpec:
    """An InputError names the field at fault."""
    if len(text) > MAX_BYTES:
        raise InputError("it is too long", hint=f"the limit is {MAX_BYTES} characters")
    return _parsed(text)


@lru_cache(maxsize=256)
def _parsed(text: str) -> GangSpec:
    with naming_the_unseen(text):
        spec: GangSpec = spelling.read(parse_document(text, written=100, aliased=100), GangSpec)
    return spec

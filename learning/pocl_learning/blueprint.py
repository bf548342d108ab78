"""A blueprint: all that a miner needs to build a task's model, apart from the weights."""

import msgspec

from pocl_learning.data.schema import Schema

VERSION = 1
MAX_BYTES = 16 << 20


class Blueprint(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What every framework's blueprint holds. A subclass adds the architecture."""

    version: int = VERSION
    schema: Schema

    def dump(self) -> bytes:
        return msgspec.json.encode(self, order="sorted")

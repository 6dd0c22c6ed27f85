"""Papers -> passages -> vectors -> a searchable folder."""

from typing import TYPE_CHECKING

from ralm.common.lazy import lazy_exports

if TYPE_CHECKING:
    from indexing.building import add_to_index, build_index
    from indexing.index import Index, searching_together
    from indexing.relevance import evaluate_index

__all__ = ["Index", "add_to_index", "build_index", "evaluate_index", "searching_together"]
__getattr__ = lazy_exports(
    __name__,
    {
        "Index": "index",
        "add_to_index": "building",
        "build_index": "building",
        "evaluate_index": "relevance",
        "searching_together": "index",
    },
)

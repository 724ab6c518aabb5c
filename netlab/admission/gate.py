"""The API server's door to admission policies."""

from netlab.errors import Invalid
from netlab.objects.core import Obj
from netlab.objects.review import Review
from netlab.objects.targets import Objects


class Gate:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def mutate(self, review: Review) -> Obj:
        assert review.obj
        return review.obj

    def validate(self, review: Review) -> None:
        raise Invalid(("kind",), f"netlab does not enforce {review.kind.name}")

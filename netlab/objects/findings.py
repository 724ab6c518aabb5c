"""What checking an object turns up."""

from dataclasses import dataclass, field

from netlab.errors import FieldPath, Invalid


@dataclass
class Findings:
    errors: list[Invalid] = field(default_factory=list)
    warnings: list[Invalid] = field(default_factory=list)
    tolerated: list[Invalid] = field(default_factory=list)  # the warnings that are errors to Kubernetes

    def error(self, path: FieldPath, message: str) -> None:
        self.errors.append(Invalid(path, message))

    def warn(self, path: FieldPath, message: str) -> None:
        self.warnings.append(Invalid(path, message))

    def tolerate(self, path: FieldPath, message: str) -> None:
        self.warn(path, message)
        self.tolerated.append(self.warnings[-1])

    def within(self, path: FieldPath, value: float | None, low: float, high: float) -> None:
        if value is not None and not low <= value <= high:
            self.error(path, f"must be from {low} to {high}, not {value}")

    def one_of(self, path: FieldPath, value: str | None, *choices: str) -> None:
        if value is not None and value not in choices:
            self.error(path, f"must be {' or '.join(choices)}, not {value!r}")

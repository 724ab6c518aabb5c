"""What the daemon asks the server process to run in one namespace."""

from typing import TypedDict


class Site(TypedDict):
    netns: str
    ports: list[tuple[str, int]]  # protocol and number
    whoami: dict[str, str]

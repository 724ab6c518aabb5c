"""What a node's agents use of the machine that they run on."""

from dataclasses import dataclass
from pathlib import Path

from netlab.datapath.maps import Maps
from netlab.kernel.netns import Namespaces
from netlab.objects.topology import Node
from netlab.servers.runtime import Runtime


@dataclass(frozen=True)
class Machine:
    namespaces: Namespaces
    maps: Maps
    runtime: Runtime
    files: Path

    def folder(self, node: Node) -> Path:
        path = self.files / node.namespace
        path.mkdir(parents=True, exist_ok=True)
        return path

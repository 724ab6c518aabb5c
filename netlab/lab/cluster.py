"""The components of one lab, put together."""

import asyncio
from functools import partial

from netlab.apiserver.api import Api
from netlab.apiserver.database import Database
from netlab.apiserver.local import LocalClient
from netlab.apiserver.store import Store
from netlab.client.component import Component
from netlab.client.manager import Manager
from netlab.datapath.agent import PolicyAgent
from netlab.datapath.maps import Maps
from netlab.datapath.places import PlaceAgent
from netlab.datapath.services import ServiceAgent
from netlab.errors import NetlabError, Unavailable
from netlab.fabric.agent import FabricAgent
from netlab.fabric.entrances import Entrances
from netlab.kernel.netns import Home, Namespaces
from netlab.lab.https import Https
from netlab.lab.state import LabFolder
from netlab.lab.supervisor import APISERVER, Supervisor
from netlab.node.machine import Machine
from netlab.objects import faults, kinds
from netlab.objects.kinds import Kind
from netlab.observe.observer import Observer
from netlab.servers.runtime import Runtime
from netlab.servers.tables import Tables

_STAGE_SECONDS = 600


class Cluster:
    observer: Observer

    def __init__(self, lab: LabFolder, runtime: Runtime, home: Home) -> None:
        self.api = Api(Store(Database(lab.database)))
        self.manager = Manager(LocalClient(self.api))
        self.lab, self.https = lab, Https(lab, self.api, home)
        services_settled = partial(
            self.manager.settle, _STAGE_SECONDS, ("controller-manager", "datapath", "proxy-", "entrances", "tables")
        )
        self.machine = Machine(Namespaces(lab.namespaces), Maps(lab.pins), runtime, lab.node_files, services_settled)
        self._flows_socket = lab.flows_socket
        self._started: asyncio.Task[None] | None = None
        self._supervisor = asyncio.create_task(runtime.supervise())

    def start(self) -> None:
        """Call once there is a Topology."""
        self._started = self._started or asyncio.create_task(self._start())

    async def _start(self) -> None:
        machine, manager = self.machine, self.manager
        maps, namespaces = machine.maps, machine.namespaces
        # In stages, because after a reboot the objects say that namespaces exist before they do.
        manager.start("fabric", partial(FabricAgent, namespaces=namespaces, maps=maps, runtime=machine.runtime))
        await manager.settle(_STAGE_SECONDS)
        supervisor = Supervisor(manager, machine, self.https)
        manager.start("supervisor", supervisor.attach)
        await manager.settle(_STAGE_SECONDS)
        places = partial(PlaceAgent, maps=maps, namespaces=namespaces)
        manager.start(
            "datapath", places, partial(PolicyAgent, maps=maps), partial(ServiceAgent, maps=maps, namespaces=namespaces)
        )
        manager.start("entrances", partial(Entrances, namespaces=namespaces))
        manager.start("tables", partial(Tables, runtime=machine.runtime))
        manager.start("observer", self._observe)
        await manager.settle(_STAGE_SECONDS)
        supervisor.begin_outages()

    def _observe(self, component: Component) -> None:
        self.observer = Observer(component, self.machine.maps, self.machine.namespaces, self._flows_socket)

    def require_api(self, *asked: Kind) -> None:
        """The Topology and Faults are served whatever is down, or nothing could be mended."""
        fault = faults.outages(self.api.find(kinds.FAULT.id)).get(APISERVER)
        if fault and set(asked) - {kinds.TOPOLOGY, kinds.FAULT}:
            raise Unavailable(f"the API server is down; bring it back with: netlab fault rm {fault}")

    async def started(self) -> None:
        if not self._started:
            raise NetlabError("the lab is still starting")
        await asyncio.shield(self._started)

    async def settle(self, timeout: float) -> None:
        """Returns when the kernel is as the objects say. Raises if a component could not make it so."""
        deadline = asyncio.get_running_loop().time() + timeout
        try:
            async with asyncio.timeout_at(deadline):
                await self.started()
                await self.machine.runtime.running()
        except TimeoutError:
            raise NetlabError(f"timed out after {timeout:g} s, with the lab still starting") from None
        await self.manager.settle(round(max(deadline - asyncio.get_running_loop().time(), 0), 1))
        self.api.events.flush()
        if failures := self.manager.failures():
            raise NetlabError("\n".join(failures[:10]))

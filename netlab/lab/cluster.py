"""The components of one lab, put together."""

import asyncio
from functools import partial

from netlab.apiserver.api import Api
from netlab.apiserver.database import Database
from netlab.apiserver.local import LocalClient
from netlab.apiserver.store import Store
from netlab.client.component import Component
from netlab.client.manager import Manager
from netlab.controllers.manager import CONTROLLERS
from netlab.controllers.scheduler import Scheduler
from netlab.datapath.agent import PolicyAgent
from netlab.datapath.maps import Maps
from netlab.datapath.places import PlaceAgent
from netlab.datapath.services import ServiceAgent
from netlab.errors import NetlabError
from netlab.fabric.agent import FabricAgent
from netlab.fabric.entrances import Entrances
from netlab.kernel.netns import Namespaces
from netlab.lab.state import LabFolder
from netlab.node import kubelet
from netlab.node.layer7 import ProxyBuilder
from netlab.node.machine import Machine
from netlab.node.network import NetworkAgent
from netlab.node.proxy.agent import ProxyAgent
from netlab.objects import core, kinds
from netlab.objects.topology import Node
from netlab.observe.observer import Observer
from netlab.servers.runtime import Runtime
from netlab.servers.tables import Tables

_STAGE_SECONDS = 600


class Cluster:
    observer: Observer

    def __init__(self, lab: LabFolder, runtime: Runtime) -> None:
        self.api = Api(Store(Database(lab.database)))
        self.manager = Manager(LocalClient(self.api))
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
        manager.start("scheduler", Scheduler)
        manager.start("controller-manager", *CONTROLLERS)
        manager.start("nodes", partial(NodeSupervisor, manager=manager, machine=machine))
        await manager.settle(_STAGE_SECONDS)
        places = partial(PlaceAgent, maps=maps, namespaces=namespaces)
        manager.start(
            "datapath", places, partial(PolicyAgent, maps=maps), partial(ServiceAgent, maps=maps, namespaces=namespaces)
        )
        manager.start("entrances", partial(Entrances, namespaces=namespaces))
        manager.start("tables", partial(Tables, runtime=machine.runtime))
        manager.start("observer", self._observe)
        await manager.settle(_STAGE_SECONDS)

    def _observe(self, component: Component) -> None:
        self.observer = Observer(component, self.machine.maps, self.machine.namespaces, self._flows_socket)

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
        if failures := self.manager.failures():
            raise NetlabError("\n".join(failures[:10]))


class NodeSupervisor:
    """Runs a kubelet, a network agent and a Service proxy for each Node."""

    def __init__(self, component: Component, manager: Manager, machine: Machine) -> None:
        self._component, self._manager, self._machine = component, manager, machine
        self._running: dict[str, Node] = {}
        self._nodes = component.informer(kinds.NODE)
        component.trigger(self._sync, kinds.NODE, kinds.TOPOLOGY)

    async def _sync(self) -> None:
        known = self._component.topology().nodes
        registered = {core.name(obj): obj["spec"]["podCIDR"] for obj in self._nodes.all()}
        wanted = {name: node for name, node in known.items() if registered.get(name) == str(node.subnet)}
        for name, node in list(self._running.items()):
            if name not in wanted or wanted[name].index != node.index:
                for component in ("kubelet", "proxy"):
                    await self._manager.stop(f"{component}-{name}")
                del self._running[name]
                await kubelet.retire(node, self._machine)
        for name, node in wanted.items():
            if name not in self._running:
                agents = (
                    partial(agent, node=node, machine=self._machine)
                    for agent in (NetworkAgent, ProxyBuilder, kubelet.Kubelet)
                )
                self._manager.start(f"kubelet-{name}", *agents)
                mode = self._component.topology().services
                self._manager.start(f"proxy-{name}", partial(ProxyAgent, node=node, machine=self._machine, mode=mode))
                self._running[name] = node

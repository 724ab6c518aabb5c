"""Runs the control plane and each node's agents, but for those that a Fault has stopped or cut off."""

from functools import partial
from typing import Any

from netlab.client.component import Component
from netlab.client.manager import Manager, Reconciler
from netlab.controllers.manager import CONTROLLERS
from netlab.controllers.scheduler.agent import Scheduler
from netlab.lab.https import Https
from netlab.node import kubelet
from netlab.node.heartbeat import Heartbeat
from netlab.node.layer7 import ProxyBuilder
from netlab.node.machine import Machine
from netlab.node.network import NetworkAgent
from netlab.node.proxy.agent import ProxyAgent
from netlab.objects import core, faults, kinds
from netlab.objects.topology import Node

APISERVER = f"{faults.COMPONENT}apiserver"
_CONTROL_PLANE: dict[str, list[Reconciler]] = {"scheduler": [Scheduler], "controller-manager": CONTROLLERS}


class Supervisor:
    def __init__(self, manager: Manager, machine: Machine, https: Https) -> None:
        self._manager, self._machine, self._https = manager, machine, https
        self._nodes: dict[str, Node] = {}
        self._has_outages = False

    def attach(self, component: Component) -> None:
        self._component = component
        self._wake = component.trigger(self._sync, kinds.NODE, kinds.TOPOLOGY, kinds.FAULT)

    def begin_outages(self) -> None:
        """A lab comes up whole first, so that a Fault in its manifests has something to break."""
        self._has_outages = True
        self._wake()

    def _agents(self, node: Node) -> dict[str, list[Reconciler]]:
        own: dict[str, Any] = {"node": node, "machine": self._machine}
        return {
            f"network-{node.name}": [partial(NetworkAgent, **own), partial(ProxyBuilder, **own)],
            f"kubelet-{node.name}": [partial(Heartbeat, node=node), partial(kubelet.Kubelet, **own)],
            f"proxy-{node.name}": [partial(ProxyAgent, **own, mode=self._component.topology().services)],
        }

    async def _sync(self) -> None:
        known = self._component.topology().nodes
        registered = {core.name(obj): obj["spec"].get("podCIDR") for obj in self._component.find(kinds.NODE.id)}
        wanted = {name: node for name, node in known.items() if registered.get(name) == str(node.subnet)}
        for name, node in list(self._nodes.items()):
            if name not in wanted or wanted[name].index != node.index:
                for component in self._agents(node):
                    await self._manager.stop(component)
                del self._nodes[name]
                await kubelet.retire(node, self._machine)
        self._nodes = wanted
        down = faults.outages(self._component.find(kinds.FAULT.id) if self._has_outages else ())
        groups = [("", _CONTROL_PLANE), *((f"node/{name}", self._agents(node)) for name, node in wanted.items())]
        for link, components in groups:
            for name, reconcilers in components.items():
                if faults.COMPONENT + name in down:
                    await self._manager.stop(name)
                    continue
                if not self._manager.runs(name):
                    self._manager.start(name, *reconcilers)
                self._manager.connect(name, APISERVER not in down and link not in down)
        await self._https.sync(up=APISERVER not in down)

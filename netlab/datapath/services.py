"""Keeps the socket programs' maps true to Services and their EndpointSlices."""

import asyncio
import itertools
import socket

from netlab.client.component import Component
from netlab.datapath import layout
from netlab.datapath.maps import Maps, Mirror
from netlab.kernel import bpf
from netlab.objects import core, kinds, services
from netlab.objects.core import Key, Obj
from netlab.policy.rules import PROTOCOLS


class ServiceAgent:
    def __init__(self, component: Component, maps: Maps) -> None:
        self._frontends, self._backends = Mirror(maps.services), Mirror(maps.backends)
        self._lists = itertools.count(max((slot.list for slot in self._backends.held), default=0) + 1)
        self._owners: dict[layout.Frontend, Key] = {}
        self._owned: dict[Key, list[layout.Frontend]] = {}
        self._dirty: set[Key] = set()
        self._retired: list[layout.Slot] = []
        self._resuming = True

        self._services = component.informer(kinds.SERVICE)
        self._slices = component.informer(kinds.ENDPOINT_SLICE).index(services.slice_terms)
        self._services.on_either(lambda service: self._dirty.add(core.key(service)))
        component.informer(kinds.ENDPOINT_SLICE).on_either(lambda one: self._dirty.add(services.served_by(one)))
        component.trigger(self._sync, kinds.SERVICE, kinds.ENDPOINT_SLICE)

    async def _sync(self) -> None:
        for key in sorted(self._dirty):
            service = self._services.get(key)
            self._write(key, self._wanted(service) if service else {})
            self._dirty.remove(key)
        if self._resuming:
            for frontend in self._frontends.held.keys() - self._owners.keys():
                self._frontends.delete(frontend)
            used = {service.list for service in self._frontends.held.values()}
            self._retired = [slot for slot in self._backends.held if slot.list not in used]
            self._resuming = False
        if self._retired:
            await asyncio.to_thread(bpf.wait_for_running_programs)
            while self._retired:
                self._backends.delete(self._retired.pop())

    def _wanted(self, service: Obj) -> dict[layout.Frontend, list[layout.Backend]]:
        address, slices = services.cluster_ip(service), self._slices[core.key(service)]
        return {
            layout.Frontend(socket.inet_aton(address), port["port"], PROTOCOLS[port["protocol"]]): [
                layout.Backend(socket.inet_aton(one.address), one.port) for one in services.backends(port, slices)
            ]
            for port in service["spec"]["ports"]
            if address
        }

    def _write(self, key: Key, wanted: dict[layout.Frontend, list[layout.Backend]]) -> None:
        for frontend in self._owned.pop(key, ()):
            # Another Service may have taken over the address since.
            if frontend not in wanted and self._owners.get(frontend) == key:
                self._retired += self._slots(frontend)
                self._frontends.delete(frontend)
                del self._owners[frontend]
        for frontend, backends in wanted.items():
            self._owners[frontend] = key
            self._owned.setdefault(key, []).append(frontend)
            old = self._slots(frontend)
            if frontend not in self._frontends.held or [self._backends.held[slot] for slot in old] != backends:
                number = next(self._lists)
                for position, backend in enumerate(backends):
                    self._backends.put(layout.Slot(number, position), backend)
                self._frontends.put(frontend, layout.Service(number, len(backends)))
                self._retired += old

    def _slots(self, frontend: layout.Frontend) -> list[layout.Slot]:
        service = self._frontends.held.get(frontend)
        return [layout.Slot(service.list, position) for position in range(service.size)] if service else []

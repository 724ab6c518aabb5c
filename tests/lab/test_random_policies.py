"""The kernel's verdict equals the plain evaluator's, on random policies applied one after another to one lab."""

import itertools
import random
from collections import Counter

import pytest
from kit import build, offline
from kit.driver import manifest

from netlab.objects import core, manifests
from netlab.policy import evaluator, kubernetes
from netlab.policy.evaluator import Connection, Party
from netlab.policy.rules import Direction

NAMESPACES = ["x", "y", "z"]
LABELS = {"app": ["a", "b", "c"], "tier": ["front", "back"], "pod-template-hash": ["1", "2"]}
BLOCKS = {
    "0.0.0.0/0": ["198.51.100.0/24", "203.0.113.0/25"],
    "198.51.100.0/24": ["198.51.100.64/26", "198.51.100.70/32"],
    "198.51.100.64/26": ["198.51.100.70/32"],
    "10.0.0.0/8": ["10.244.1.0/24"],
    "192.168.10.0/24": [],
}
OUTSIDE = ["198.51.100.1", "198.51.100.65", "198.51.100.70", "203.0.113.5", "203.0.113.200", "10.1.1.1"]
PORTS = [79, 80, 81, 90, 91]


def some(chance, make, most):
    return [make(chance) for _ in range(chance.randint(0, most))]


def labels(chance):
    return {key: chance.choice(values) for key, values in LABELS.items() if chance.random() < 0.7}


def selector(chance):
    def term(chance):
        key, operator = chance.choice(list(LABELS)), chance.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        return {
            "key": key,
            "operator": operator,
            **({"values": chance.sample(LABELS[key], chance.randint(1, 2))} if "In" in operator else {}),
        }

    return {
        "matchLabels": dict(list(labels(chance).items())[: chance.randint(0, 1)]),
        "matchExpressions": some(chance, term, 1),
    }


def peer(chance):
    if chance.random() < 0.3:
        cidr = chance.choice(list(BLOCKS))
        return {"ipBlock": {"cidr": cidr, "except": [one for one in BLOCKS[cidr] if chance.random() < 0.5]}}
    return {
        field: selector(chance) for field in chance.sample(["podSelector", "namespaceSelector"], chance.randint(1, 2))
    }


def port(chance):
    shape = chance.choice([{}, {"port": 80}, {"port": 81}, {"port": "web"}, {"port": 80, "endPort": 90}])
    return {"protocol": chance.choice(["TCP", "TCP", "UDP", "SCTP"]), **shape}


def policy(chance, number):
    rules = {
        direction: some(
            chance, lambda chance, peers=peers: {peers: some(chance, peer, 2), "ports": some(chance, port, 2)}, 2
        )
        for direction, peers in (("ingress", "from"), ("egress", "to"))
    }
    types = chance.choice([[], ["Ingress"], ["Egress"], ["Ingress", "Egress"]])
    return build.policy(f"{NAMESPACES[number % 3]}/p{number}", podSelector=selector(chance), policyTypes=types, **rules)


def cluster(chance):
    def pod(path):
        ports = [f"web={chance.choice(PORTS)}/{chance.choice(['TCP', 'UDP'])}"][: chance.randint(0, 1)]
        return build.pod(path, labels=labels(chance) or {"none": ""}, ports=ports)

    return [
        *(build.namespace(name, **labels(chance)) for name in NAMESPACES),
        *(pod(f"{namespace}/{name}") for namespace in NAMESPACES for name in "ab"),
        *(policy(chance, number) for number in range(6)),
    ]


@pytest.mark.parametrize("seed", [1, 2])
def test_the_kernel_agrees_with_the_evaluator(fresh, seed):
    chance, source_ports, tally = random.Random(seed), itertools.cycle(range(1024, 65536)), Counter()
    fresh.up()
    nodes = [Party(f"192.168.10.{11 + at}", f"node-{letter}") for at, letter in enumerate("abc")]
    with offline.programs(fresh) as kernel:
        for _ in range(20):
            objects = manifests.parse([("random", manifest(*cluster(chance)).encode())]).objects
            assert "rejected" not in fresh.folder.call("apply", objects=objects, timeout=600)
            policies = [kubernetes.read(obj) for obj in fresh.folder.call("get", kind="NetworkPolicy")]
            pods = [pod for name in NAMESPACES for pod in fresh.pods(namespace=name)]
            parties = [Party.of_pod(pod, fresh.get("Namespace", core.namespace(pod))) for pod in pods]
            for (pod, own), other in itertools.product(
                zip(pods, parties, strict=True), [*parties, *nodes, *map(Party, OUTSIDE)]
            ):
                for protocol, number, direction in (
                    []
                    if other is own
                    else itertools.product(["TCP", "UDP", "SCTP", "ICMP"], chance.sample(PORTS, 3), Direction)
                ):
                    ends = (other, own) if direction is Direction.INGRESS else (own, other)
                    packet = offline.opening(ends[0].address, ends[1].address, protocol, number, next(source_ports))
                    forwarded = bool(other.labels) or other.node != own.node
                    passed = (
                        kernel.enters(pod, packet, forwarded=forwarded)
                        if direction is Direction.INGRESS
                        else kernel.leaves(pod, packet)
                    )
                    verdict = evaluator.judge(policies, Connection(*ends, protocol, number), direction)
                    assert passed == verdict.allowed, (ends, protocol, number, verdict)
                    tally["by a rule" if verdict.allowed_by else passed] += 1
    assert min(tally[outcome] for outcome in (True, False, "by a rule")) > 2000

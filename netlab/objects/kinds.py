"""The kinds that a lab stores."""

from typing import Any, NamedTuple

from netlab.errors import NetlabError, suggestion

OWN_API = "netlab.local/v1"
GATEWAY_API = "gateway.networking.k8s.io/v1"


class Kind(NamedTuple):
    name: str
    api_version: str
    plural: str
    short: str = ""
    namespaced: bool = True
    model: str = ""  # its module in lightkube-models, if its fields are checked against one
    inert: bool = False  # stored, with no effect on the network

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def new(self, name: str, namespace: str = "", **fields: Any) -> dict[str, Any]:
        metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **fields.pop("metadata", {})}
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}


ALL: dict[str, Kind] = {}


def _kind(name: str, api_version: str, plural: str, short: str = "", **traits: Any) -> Kind:
    ALL[name] = Kind(name, api_version, plural, short, **traits)
    return ALL[name]


# Objects are applied in this order: what others depend on first, and owners before what they own.
TOPOLOGY = _kind("Topology", OWN_API, "topologies", namespaced=False)
NAMESPACE = _kind("Namespace", "v1", "namespaces", "ns", namespaced=False, model="core_v1")
NETWORK_POLICY = _kind("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies", "netpol", model="networking_v1")
CILIUM_POLICY = _kind("CiliumNetworkPolicy", "cilium.io/v2", "ciliumnetworkpolicies", "cnp")
CILIUM_CLUSTER_POLICY = _kind(
    "CiliumClusterwideNetworkPolicy", "cilium.io/v2", "ciliumclusterwidenetworkpolicies", "ccnp", namespaced=False
)
SERVICE = _kind("Service", "v1", "services", "svc", model="core_v1")
ENDPOINT_SLICE = _kind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices", model="discovery_v1")
ENDPOINTS = _kind("Endpoints", "v1", "endpoints", "ep", model="core_v1")
GATEWAY_CLASS = _kind("GatewayClass", GATEWAY_API, "gatewayclasses", "gc", namespaced=False)
REFERENCE_GRANT = _kind("ReferenceGrant", GATEWAY_API, "referencegrants", "refgrant")
GATEWAY = _kind("Gateway", GATEWAY_API, "gateways", "gtw")
HTTP_ROUTE = _kind("HTTPRoute", GATEWAY_API, "httproutes")
INGRESS = _kind("Ingress", "networking.k8s.io/v1", "ingresses", "ing", model="networking_v1")
DEPLOYMENT = _kind("Deployment", "apps/v1", "deployments", "deploy", model="apps_v1")
REPLICA_SET = _kind("ReplicaSet", "apps/v1", "replicasets", "rs", model="apps_v1")
REPLICATION_CONTROLLER = _kind("ReplicationController", "v1", "replicationcontrollers", "rc", model="core_v1")
DAEMON_SET = _kind("DaemonSet", "apps/v1", "daemonsets", "ds", model="apps_v1")
STATEFUL_SET = _kind("StatefulSet", "apps/v1", "statefulsets", "sts", model="apps_v1")
CRON_JOB = _kind("CronJob", "batch/v1", "cronjobs", "cj", model="batch_v1")
JOB = _kind("Job", "batch/v1", "jobs", model="batch_v1")
POD = _kind("Pod", "v1", "pods", "po", model="core_v1")
NODE = _kind("Node", "v1", "nodes", "no", namespaced=False)
FAULT = _kind("Fault", OWN_API, "faults", namespaced=False)
EXPECTATION = _kind("Expectation", OWN_API, "expectations")
IDENTITY = _kind("Identity", OWN_API, "identities", namespaced=False)
RESOLVED_NAME = _kind("ResolvedName", OWN_API, "resolvednames", namespaced=False)  # as the DNS proxy saw it
_kind("ServiceAccount", "v1", "serviceaccounts", "sa", inert=True)
CONFIG_MAP = _kind("ConfigMap", "v1", "configmaps", "cm", inert=True)
SECRET = _kind("Secret", "v1", "secrets", inert=True)

WORKLOADS = (DEPLOYMENT, REPLICA_SET, REPLICATION_CONTROLLER, DAEMON_SET, STATEFUL_SET, JOB)
SCALABLE = (DEPLOYMENT, REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET)
POLICIES = (NETWORK_POLICY, CILIUM_POLICY, CILIUM_CLUSTER_POLICY)
MADE_BY_THE_LAB = (NODE, IDENTITY, RESOLVED_NAME)
BUILT_IN_NAMESPACES = ("default", "kube-system")


def of(obj: dict[str, Any]) -> Kind:
    return ALL[obj["kind"]]


def is_permanent(obj: dict[str, Any]) -> bool:
    return of(obj) is TOPOLOGY or (of(obj) is NAMESPACE and obj["metadata"]["name"] in BUILT_IN_NAMESPACES)


def find(word: str) -> Kind | None:
    """The kind that a word means on a command line: pod, pods, po, deployments.apps."""
    word = word.lower().partition(".")[0]
    return next((kind for kind in ALL.values() if word and word in (kind.name.lower(), kind.plural, kind.short)), None)


def named(word: str) -> Kind:
    if kind := find(word):
        return kind
    raise NetlabError(f"a lab has no kind {word!r}{suggestion(word, [kind.plural for kind in ALL.values()])}")

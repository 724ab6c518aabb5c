"""The kinds that a lab stores."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from netlab.errors import NetlabError, suggestion

OWN_API = "netlab.local/v1"
GATEWAY_API = "gateway.networking.k8s.io/v1"
RBAC_API = "rbac.authorization.k8s.io/v1"
CONSTRAINTS_GROUP = "constraints.gatekeeper.sh"


class Kind(NamedTuple):
    name: str
    api_version: str
    plural: str
    short: str = ""
    namespaced: bool = True
    model: str = ""  # its module in lightkube-models, if its fields are checked against one
    inert: bool = False  # stored, with no effect on the network
    versions: tuple[str, ...] = ()  # others that are taken, with the same fields
    custom: bool = False  # defined by an object, not by this table

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def id(self) -> str:
        """What it is stored under. Custom kinds of different groups may share a name."""
        return f"{self.name}.{self.group}" if self.custom else self.name

    @property
    def resource(self) -> str:
        """Such as deployments.apps."""
        return ".".join(filter(None, (self.plural, self.group)))

    @property
    def api_versions(self) -> list[str]:
        return [self.api_version, *(f"{self.group}/{version}" for version in self.versions)]

    def new(self, name: str, namespace: str = "", **fields: Any) -> dict[str, Any]:
        metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **fields.pop("metadata", {})}
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}

    def adopt(self, obj: dict[str, Any]) -> dict[str, Any]:
        """In the version that is stored, and with a namespace only if the kind has them."""
        metadata = {field: value for field, value in obj["metadata"].items() if self.namespaced or field != "namespace"}
        return {**obj, "apiVersion": self.api_version, "metadata": metadata}


ALL: dict[str, Kind] = {}


def _kind(name: str, api_version: str, plural: str, short: str = "", **traits: Any) -> Kind:
    ALL[name] = Kind(name, api_version, plural, short, **traits)
    return ALL[name]


_GLOBAL: dict[str, Any] = {"namespaced": False}
_STORED: dict[str, Any] = {"inert": True}
_BETA: dict[str, Any] = {"versions": ("v1beta1",)}
_ADMISSION: dict[str, Any] = {"namespaced": False, "versions": ("v1beta1", "v1alpha1")}
_CEL_API, _MUTATIONS_API = "admissionregistration.k8s.io/v1", "mutations.gatekeeper.sh/v1"

# Objects are applied in this order: what others depend on first, and owners before what they own.
TOPOLOGY = _kind("Topology", OWN_API, "topologies", **_GLOBAL)
DEFINITION = _kind(
    "CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions", "crd", **_GLOBAL, **_STORED
)
GATEKEEPER_CONFIG = _kind("Config", "config.gatekeeper.sh/v1alpha1", "configs")
TEMPLATE = _kind("ConstraintTemplate", "templates.gatekeeper.sh/v1", "constrainttemplates", **_ADMISSION)
ASSIGN = _kind("Assign", _MUTATIONS_API, "assign", **_ADMISSION)
ASSIGN_METADATA = _kind("AssignMetadata", _MUTATIONS_API, "assignmetadata", **_ADMISSION)
VALIDATING_POLICY = _kind("ValidatingAdmissionPolicy", _CEL_API, "validatingadmissionpolicies", **_ADMISSION)
VALIDATING_BINDING = _kind(
    "ValidatingAdmissionPolicyBinding", _CEL_API, "validatingadmissionpolicybindings", **_ADMISSION
)
MUTATING_POLICY = _kind("MutatingAdmissionPolicy", _CEL_API, "mutatingadmissionpolicies", **_ADMISSION)
MUTATING_BINDING = _kind("MutatingAdmissionPolicyBinding", _CEL_API, "mutatingadmissionpolicybindings", **_ADMISSION)
NAMESPACE = _kind("Namespace", "v1", "namespaces", "ns", **_GLOBAL, model="core_v1")
SERVICE_ACCOUNT = _kind("ServiceAccount", "v1", "serviceaccounts", "sa", **_STORED)
CONFIG_MAP = _kind("ConfigMap", "v1", "configmaps", "cm", **_STORED)
SECRET = _kind("Secret", "v1", "secrets", **_STORED)
CLUSTER_ROLE = _kind("ClusterRole", RBAC_API, "clusterroles", **_GLOBAL, **_STORED, model="rbac_v1")
CLUSTER_ROLE_BINDING = _kind(
    "ClusterRoleBinding", RBAC_API, "clusterrolebindings", **_GLOBAL, **_STORED, model="rbac_v1"
)
ROLE = _kind("Role", RBAC_API, "roles", **_STORED, model="rbac_v1")
ROLE_BINDING = _kind("RoleBinding", RBAC_API, "rolebindings", **_STORED, model="rbac_v1")
PRIORITY_CLASS = _kind(
    "PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", "pc", **_GLOBAL, model="scheduling_v1"
)
BUDGET = _kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", "pdb", **_STORED, model="policy_v1")
NETWORK_POLICY = _kind("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies", "netpol", model="networking_v1")
CILIUM_POLICY = _kind("CiliumNetworkPolicy", "cilium.io/v2", "ciliumnetworkpolicies", "cnp")
CILIUM_CLUSTER_POLICY = _kind(
    "CiliumClusterwideNetworkPolicy", "cilium.io/v2", "ciliumclusterwidenetworkpolicies", "ccnp", **_GLOBAL
)
SERVICE = _kind("Service", "v1", "services", "svc", model="core_v1")
ENDPOINT_SLICE = _kind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices", model="discovery_v1")
ENDPOINTS = _kind("Endpoints", "v1", "endpoints", "ep", model="core_v1")
GATEWAY_CLASS = _kind("GatewayClass", GATEWAY_API, "gatewayclasses", "gc", **_GLOBAL, **_BETA)
REFERENCE_GRANT = _kind("ReferenceGrant", GATEWAY_API, "referencegrants", "refgrant", **_BETA)
GATEWAY = _kind("Gateway", GATEWAY_API, "gateways", "gtw", **_BETA)
HTTP_ROUTE = _kind("HTTPRoute", GATEWAY_API, "httproutes", **_BETA)
INGRESS = _kind("Ingress", "networking.k8s.io/v1", "ingresses", "ing", model="networking_v1")
DEPLOYMENT = _kind("Deployment", "apps/v1", "deployments", "deploy", model="apps_v1")
REPLICA_SET = _kind("ReplicaSet", "apps/v1", "replicasets", "rs", model="apps_v1")
REPLICATION_CONTROLLER = _kind("ReplicationController", "v1", "replicationcontrollers", "rc", model="core_v1")
DAEMON_SET = _kind("DaemonSet", "apps/v1", "daemonsets", "ds", model="apps_v1")
STATEFUL_SET = _kind("StatefulSet", "apps/v1", "statefulsets", "sts", model="apps_v1")
REVISION = _kind("ControllerRevision", "apps/v1", "controllerrevisions", **_STORED, model="apps_v1")
CRON_JOB = _kind("CronJob", "batch/v1", "cronjobs", "cj", model="batch_v1")
JOB = _kind("Job", "batch/v1", "jobs", model="batch_v1")
POD = _kind("Pod", "v1", "pods", "po", model="core_v1")
NODE = _kind("Node", "v1", "nodes", "no", **_GLOBAL, model="core_v1")
LEASE = _kind("Lease", "coordination.k8s.io/v1", "leases", **_STORED, model="coordination_v1")
EVENT = _kind("Event", "v1", "events", "ev", **_STORED, model="core_v1")
FAULT = _kind("Fault", OWN_API, "faults", **_GLOBAL)
EXPECTATION = _kind("Expectation", OWN_API, "expectations")
IDENTITY = _kind("Identity", OWN_API, "identities", **_GLOBAL)
MACHINE = _kind("Machine", OWN_API, "machines", **_GLOBAL)  # one that has joined
RESOLVED_NAME = _kind("ResolvedName", OWN_API, "resolvednames", **_GLOBAL)  # as the DNS proxy saw it
_kind("PersistentVolume", "v1", "persistentvolumes", "pv", **_GLOBAL, **_STORED)
_kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims", "pvc", **_STORED)
_kind("LimitRange", "v1", "limitranges", "limits", **_STORED)
_kind("ResourceQuota", "v1", "resourcequotas", "quota", **_STORED)
_kind("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers", "hpa", **_STORED, versions=("v1",))
_kind("IngressClass", "networking.k8s.io/v1", "ingressclasses", **_GLOBAL, **_STORED)
_kind("StorageClass", "storage.k8s.io/v1", "storageclasses", "sc", **_GLOBAL, **_STORED)
_kind("CSIDriver", "storage.k8s.io/v1", "csidrivers", **_GLOBAL, **_STORED)
_kind("RuntimeClass", "node.k8s.io/v1", "runtimeclasses", **_GLOBAL, **_STORED)
_kind("APIService", "apiregistration.k8s.io/v1", "apiservices", **_GLOBAL, **_STORED)

WORKLOADS = (DEPLOYMENT, REPLICA_SET, REPLICATION_CONTROLLER, DAEMON_SET, STATEFUL_SET, JOB)
SCALABLE = (DEPLOYMENT, REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET)
POLICIES = (NETWORK_POLICY, CILIUM_POLICY, CILIUM_CLUSTER_POLICY)
ADMISSION = (
    GATEKEEPER_CONFIG,
    TEMPLATE,
    ASSIGN,
    ASSIGN_METADATA,
    VALIDATING_POLICY,
    VALIDATING_BINDING,
    MUTATING_POLICY,
    MUTATING_BINDING,
)
DEFINING = (DEFINITION, TEMPLATE)
MADE_BY_THE_LAB = (NODE, IDENTITY, MACHINE, RESOLVED_NAME)
OF_THE_LAB = (TOPOLOGY, FAULT)  # not of its cluster: the daemon keeps them, whatever else is down
LEASE_NAMESPACE = "kube-node-lease"
BUILT_IN_NAMESPACES = ("default", "kube-system", "kube-public", LEASE_NAMESPACE)
_ORDER = {name: position for position, name in enumerate(ALL)}


def of(obj: dict[str, Any]) -> Kind:
    known = ALL.get(obj["kind"])
    if known and known.api_version == obj["apiVersion"]:
        return known
    return custom(obj["kind"], obj["apiVersion"], "namespace" in obj["metadata"])


def custom(name: str, api_version: str, namespaced: bool = True) -> Kind:
    """As far as it can be told without its definition."""
    if api_version.startswith(CONSTRAINTS_GROUP + "/"):
        return Kind(
            name, f"{CONSTRAINTS_GROUP}/v1beta1", name.lower(), "", False, versions=("v1", "v1alpha1"), custom=True
        )
    return Kind(name, api_version, name.lower() + "s", "", namespaced, inert=True, custom=True)


def defined_by(obj: dict[str, Any]) -> Kind:
    """Of a CustomResourceDefinition or a ConstraintTemplate."""
    spec = obj["spec"]
    if of(obj) is TEMPLATE:
        return custom(spec["crd"]["spec"]["names"]["kind"], CONSTRAINTS_GROUP + "/")
    names, served = spec["names"], sorted(spec["versions"], key=lambda one: not one.get("storage"))
    return custom(names["kind"], f"{spec['group']}/{served[0]['name']}", spec["scope"] == "Namespaced")._replace(
        plural=names["plural"],
        short=next(iter(names.get("shortNames", ())), ""),
        versions=tuple(one["name"] for one in served[1:] if one.get("served")),
    )


def is_constraint(kind: Kind) -> bool:
    return kind.custom and kind.group == CONSTRAINTS_GROUP


def rank(obj: dict[str, Any]) -> float:
    """Its place in the order of applying. Constraints follow their templates, and other custom kinds namespaces."""
    kind = of(obj)
    return _ORDER[(TEMPLATE if is_constraint(kind) else NAMESPACE).name] + 0.5 if kind.custom else _ORDER[kind.name]


def is_permanent(obj: dict[str, Any]) -> bool:
    return of(obj) is TOPOLOGY or (of(obj) is NAMESPACE and obj["metadata"]["name"] in BUILT_IN_NAMESPACES)


def find(word: str, among: Iterable[Kind] = ALL.values()) -> Kind | None:
    """The kind that a word means on a command line: pod, pods, po, deployments.apps."""
    word, _, group = word.lower().partition(".")
    named = (kind for kind in among if word and word in (kind.name.lower(), kind.plural, kind.short))
    return next((kind for kind in named if f".{group}" in f".{kind.api_version.partition('/')[2]}.{kind.group}"), None)


def named(word: str, among: Collection[Kind] = ALL.values()) -> Kind:
    if kind := find(word, among):
        return kind
    raise NetlabError(f"a lab has no kind {word!r}{suggestion(word, [kind.plural for kind in among])}")

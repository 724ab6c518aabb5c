# Flannel's default: pods' packets cross between nodes inside UDP 8472, at a cost of 50 bytes.
#
#   netlab trace web-1 web-2
#   netlab exec node/node-a -- bridge fdb show dev flannel.1
#   netlab mtu web-1 web-2
apiVersion: netlab.local/v1
kind: Topology
metadata: {name: vxlan}
spec:
  backend: vxlan
  nodes: 2
---
apiVersion: v1
kind: Pod
metadata: {name: web-1, labels: {app: web}}
spec:
  nodeName: node-a
  containers: [{name: main, image: nginx, ports: [{containerPort: 80}]}]
---
apiVersion: v1
kind: Pod
metadata: {name: web-2, labels: {app: web}}
spec:
  nodeName: node-b
  containers: [{name: main, image: nginx, ports: [{containerPort: 80}]}]
---
apiVersion: netlab.local/v1
kind: Expectation
metadata: {name: the-tunnel-costs-50-bytes}
spec:
  checks:
  - {from: web-1, to: web-2, port: 80, bytes: 1000000}
  - {from: web-1, to: web-2, size: 1450, expect: allowed}
  - {from: web-1, to: web-2, size: 1451, expect: dropped, reason: MTU_EXCEEDED}
  - {from: node/node-a, to: node/node-b, size: 1500, expect: allowed}

# No tunnel: each node is the gateway to its own pods, which keep the full MTU.
#
#   netlab trace web-1 web-2
#   netlab exec node/node-a -- ip route
apiVersion: netlab.local/v1
kind: Topology
metadata: {name: host-gw}
spec:
  backend: host-gw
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
metadata: {name: pods-keep-the-full-mtu}
spec:
  checks:
  - {from: web-1, to: web-2, port: 80, bytes: 1000000}
  - {from: web-1, to: web-2, size: 1500, expect: allowed}

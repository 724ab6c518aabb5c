# A web tier, an API behind a Service, and a database that only the API may reach.
apiVersion: netlab.local/v1
kind: Topology
metadata: {name: demo}
spec:
  hosts: [{name: internet, address: 203.0.113.10, ports: [80]}]
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeName: node-a
  containers: [{name: web, image: nginx, ports: [{containerPort: 80}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 2
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: api, image: example/api, ports: [{containerPort: 8080}]}]
---
apiVersion: v1
kind: Service
metadata: {name: api}
spec:
  selector: {app: api}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Pod
metadata: {name: cache, labels: {app: cache}}
spec:
  nodeName: node-b
  containers: [{name: cache, image: redis, ports: [{containerPort: 6379}]}]
---
apiVersion: v1
kind: Pod
metadata: {name: db, labels: {app: db}}
spec:
  nodeName: node-c
  containers: [{name: db, image: postgres, ports: [{containerPort: 5432}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: db-from-api}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress:
  - from: [{podSelector: {matchLabels: {app: api}}}]
    ports: [{port: 5432}]
---
apiVersion: netlab.local/v1
kind: Expectation
metadata: {name: only-the-api-reaches-the-database}
spec:
  checks:
  - {from: web, to: svc/api, port: 80, status: 200}
  - {from: web, to: host/internet, port: 80, expect: allowed}
  - {from: deploy/api, to: db, port: 5432, expect: allowed}
  - {from: web, to: db, port: 5432, expect: dropped, reason: POLICY_DENIED}

# Flannel alone: a NetworkPolicy is accepted, and does nothing.
#
# The workloads and the policy are those of identity-policy.
#
#   netlab get networkpolicies
#   netlab trace deploy/batch deploy/api --port 8080
apiVersion: netlab.local/v1
kind: Topology
metadata: {name: flannel-alone}
spec:
  policy: none
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: frontend}
spec:
  replicas: 3
  selector: {matchLabels: {app: frontend}}
  template:
    metadata: {labels: {app: frontend}}
    spec:
      containers: [{name: main, image: example/frontend, ports: [{name: http, containerPort: 8080}]}]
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
      containers: [{name: main, image: example/api, ports: [{name: http, containerPort: 8080}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: batch}
spec:
  replicas: 1
  selector: {matchLabels: {app: batch}}
  template:
    metadata: {labels: {app: batch}}
    spec:
      containers: [{name: main, image: example/batch, ports: [{name: http, containerPort: 8080}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: api-from-frontend}
spec:
  podSelector: {matchLabels: {app: api}}
  ingress:
  - from: [{podSelector: {matchLabels: {app: frontend}}}]
    ports: [{port: http}]
---
apiVersion: netlab.local/v1
kind: Expectation
metadata: {name: the-policy-is-ignored}
spec:
  checks:
  - {from: deploy/frontend, to: deploy/api, port: 8080, status: 200}
  - {from: deploy/batch, to: deploy/api, port: 8080, status: 200}

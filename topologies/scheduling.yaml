# Why pods land where they do: taints, affinity, spread and requests. The third `cache` pod fits nowhere.
# Scaling `web` up then preempts `batch`, which has the lower priority.
#   netlab get pods -o wide
#   netlab describe pods -l app=cache
#   netlab scale deploy/web --replicas 4
#   netlab get events
apiVersion: netlab.local/v1
kind: Topology
metadata: {name: scheduling}
spec:
  segments: [{name: rack-a, cidr: 192.168.10.0/24}, {name: rack-b, cidr: 192.168.20.0/24}]
  nodes:
  - {name: node-a, segment: rack-a, cpu: 2}
  - {name: node-b, segment: rack-b, cpu: 2}
  - {name: node-c, segment: rack-b, cpu: 2, labels: {disk: ssd}, taints: [{key: database, effect: NoSchedule}]}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: spare-time}
value: -10
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: DoNotSchedule
        labelSelector: {matchLabels: {app: web}}
      containers: [{name: web, image: nginx, resources: {requests: {cpu: 1}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  replicas: 3
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: cache}}}
      containers: [{name: cache, image: redis, ports: [{containerPort: 6379}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  replicas: 1
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      nodeSelector: {disk: ssd}
      tolerations: [{key: database, operator: Exists}]
      containers: [{name: db, image: postgres, ports: [{containerPort: 5432}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: batch}
spec:
  replicas: 2
  selector: {matchLabels: {app: batch}}
  template:
    metadata: {labels: {app: batch}}
    spec:
      priorityClassName: spare-time
      containers: [{name: batch, image: busybox, resources: {requests: {cpu: 1}}}]
---
apiVersion: v1
kind: Service
metadata: {name: cache}
spec:
  selector: {app: cache}
  internalTrafficPolicy: Local
  ports: [{port: 6379}]
---
apiVersion: netlab.local/v1
kind: Expectation
metadata: {name: a-cache-is-beside-each-web-pod-and-none-beside-the-database}
spec:
  checks:
  - {from: deploy/web, to: svc/cache, port: 6379, expect: allowed}
  - {from: deploy/db, to: svc/cache, port: 6379, expect: dropped, reason: SERVICE_BACKEND_NOT_FOUND}

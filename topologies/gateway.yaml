# A Gateway that routes by host and path, and a policy that lets only the Gateway reach the API.
#
#   netlab get gateways,httproutes,pods
#   netlab exec host/browser -- curl -s -H 'Host: shop.example.com' http://192.0.2.1/api
apiVersion: netlab.local/v1
kind: Topology
metadata: {name: gateway}
spec:
  hosts: [{name: browser, address: 203.0.113.10}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers: [{name: main, image: example/shop, ports: [{containerPort: 8080}]}]
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {app: shop}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: main, image: example/api, ports: [{containerPort: 8080}]}]
---
apiVersion: v1
kind: Service
metadata: {name: api}
spec: {selector: {app: api}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: netlab}
spec: {controllerName: netlab.local/gateway}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: netlab
  listeners: [{name: web, port: 80, protocol: HTTP}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: edge}]
  hostnames: [shop.example.com]
  rules:
  - matches: [{path: {type: PathPrefix, value: /api}}]
    backendRefs: [{name: api, port: 80}]
  - matches: [{method: GET}]
    backendRefs: [{name: shop, port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: api-from-the-gateway}
spec:
  podSelector: {matchLabels: {app: api}}
  ingress:
  - from: [{podSelector: {matchLabels: {gateway.networking.k8s.io/gateway-name: edge}}}]
---
apiVersion: netlab.local/v1
kind: Expectation
metadata: {name: the-gateway-is-the-way-in}
spec:
  checks:
  - {from: host/browser, to: gateway/edge, port: 80, http: {headers: {Host: shop.example.com}}, status: 200}
  - {from: host/browser, to: gateway/edge, port: 80, http: {method: POST, path: /api, headers: {Host: shop.example.com}}, status: 200}
  - {from: host/browser, to: gateway/edge, port: 80, http: {method: POST, headers: {Host: shop.example.com}}, status: 404}
  - {from: host/browser, to: gateway/edge, port: 80, http: {headers: {Host: other.example.com}}, status: 404}
  - {from: deploy/shop, to: svc/api, port: 80, expect: dropped, reason: POLICY_DENIED}

# The server speaks plain HTTP. Put a proxy that has TLS in front of this Service.
apiVersion: v1
kind: Service
metadata: {name: headwater}
spec:
  selector: {ray.io/cluster: headwater, ray.io/node-type: head}
  ports: [{name: http, port: 8470}]
---
# Ray's traffic is not encrypted, and its ports run code. Only its own pods reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: headwater}
spec:
  podSelector: {matchLabels: {ray.io/cluster: headwater}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {ray.io/cluster: headwater}}}]
    - ports: [{port: 8470}]

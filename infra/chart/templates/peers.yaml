# Gives each pod of a Job a name, through which the others find the first.
apiVersion: v1
kind: Service
metadata:
  name: bertsmith-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {bertsmith/job: "true"}
---
# Training workers talk without authentication, so only they may reach each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bertsmith-peers
spec:
  podSelector:
    matchLabels: {bertsmith/job: "true"}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {bertsmith/job: "true"}

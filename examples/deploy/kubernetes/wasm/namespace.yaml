apiVersion: v1
kind: Namespace
metadata:
  name: toolhost
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Workers never speak to the Kubernetes API.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: worker
automountServiceAccountToken: false

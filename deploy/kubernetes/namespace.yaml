apiVersion: v1
kind: Namespace
metadata:
  name: keyleash
  labels:
    pod-security.kubernetes.io/enforce: restricted

# kubectl apply -k deploy. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: keyleash

resources:
  - kubernetes/namespace.yaml
  - kubernetes/network-policy.yaml
  - kubernetes/redis.yaml
  - kubernetes/gateway.yaml
  - kubernetes/agent.yaml

# Point it at your registry with `newName`.
images:
  - name: keyleash
    newTag: 0.1.0

# Generated names end in a digest, so a changed policy or secret rolls the pods that use it.
configMapGenerator:
  - name: policy
    files: [keyleash.toml]
  - name: certificate
    files: [secrets/tls.crt]

secretGenerator:
  - name: gateway
    envs: [secrets/gateway.env]
  - name: redis
    envs: [secrets/redis.env]
  - name: agent
    envs: [secrets/agent.env]
  - name: tls
    type: kubernetes.io/tls
    files: [secrets/tls.crt, secrets/tls.key]

replacements:
  - source: { kind: Service, name: keyleash, fieldPath: spec.clusterIP }
    targets:
      - select: { kind: Deployment, name: agent }
        fieldPaths: [spec.template.spec.hostAliases.0.ip]

# Beside ../wasm: workers that start a gVisor sandbox or a microVM for each call. That takes
# a privileged container, so they get a namespace and nodes of their own. Only the driver
# stays root; the worker gives root up as it starts. Make the two secrets here too.
#
#   kubectl label node NODE toolhost.example.com/pool=sandboxes
#   kubectl taint node NODE toolhost.example.com/pool=sandboxes:NoSchedule
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: toolhost-sandboxes
resources: [../wasm]
images:
  - {name: registry.example.com/toolhost, newName: registry.example.com/toolhost-sandboxes}
patches:
  - path: workers.yaml
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --pool-memory=6GiB}
  - target: {kind: Namespace}
    patch: |
      - {op: replace, path: /metadata/labels, value: {pod-security.kubernetes.io/enforce: privileged}}

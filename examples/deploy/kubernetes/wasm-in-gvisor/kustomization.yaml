# In place of ../wasm: the same workers with gVisor around each pod, so that a flaw in a
# Wasm engine does not reach the node's kernel. Calls still share the worker, so this is
# the wasm tier and not the gvisor one. The nodes need the containerd handler runsc.
#
#   kubectl label node NODE toolhost.example.com/pool=gvisor
#   kubectl taint node NODE toolhost.example.com/pool=gvisor:NoSchedule
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../wasm, runtime-class.yaml, admission.yaml]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/runtimeClassName, value: gvisor}

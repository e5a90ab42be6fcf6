# Workers with the Wasm tier only, under the restricted Pod Security level.
# They serve the published tools, and hand other tiers' calls to ../sandboxes.
#
#   kubectl apply -k examples/deploy/kubernetes/wasm
#   kubectl -n toolhost create secret generic nats --from-env-file=nats.env   # NATS_URL, NATS_USER, NATS_PASSWORD
#   kubectl -n toolhost create secret generic http --from-file=tokens.yaml    # with a token for the caller prometheus
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: toolhost
resources: [namespace.yaml, workers.yaml, network-policy.yaml]
configMapGenerator:
  - name: policy
    files: [policy.yaml]
    # Workers read a changed policy by themselves, with no restart.
    options: {disableNameSuffixHash: true}
images:
  - {name: toolhost, newName: registry.example.com/toolhost, newTag: "1.0.0"}

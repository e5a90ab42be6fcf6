# A pod that leaves out its runtime class would run on the node's kernel, and nothing would say so.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolhost-requires-gvisor
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: has(object.spec.runtimeClassName) && object.spec.runtimeClassName == 'gvisor'
      message: "pods in this namespace must set runtimeClassName: gvisor"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolhost-requires-gvisor
spec:
  policyName: toolhost-requires-gvisor
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: toolhost}

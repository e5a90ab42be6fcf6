apiVersion: apps/v1
kind: Deployment
metadata:
  name: workers
  namespace: toolhost
spec:
  template:
    spec:
      nodeSelector: {toolhost.example.com/pool: sandboxes}
      tolerations:
        - {key: toolhost.example.com/pool, value: sandboxes, effect: NoSchedule}
      securityContext:
        $patch: replace
        runAsUser: 0
      containers:
        - name: worker
          # A Wasm worker's 4 GiB, and --pool-memory for each of the two tiers.
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi}
          securityContext:
            $patch: replace
            privileged: true

apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: gvisor
handler: runsc
# What gVisor itself takes for each pod, which the scheduler adds to the containers' requests.
overhead:
  podFixed: {cpu: 100m, memory: 64Mi}
scheduling:
  nodeSelector: {toolhost.example.com/pool: gvisor}
  tolerations:
    - {key: toolhost.example.com/pool, value: gvisor, effect: NoSchedule}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: workers
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: toolhost}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toolhost}
    spec:
      serviceAccountName: worker
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than --drain-timeout, which is longer than the policy's timeout and --queue-wait together.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: toolhost
          args:
            - serve
            - --policy=/etc/toolhost/policy/policy.yaml
            - --http=0.0.0.0:4280
            - --http-tokens=/etc/toolhost/http/tokens.yaml
            - --http-operator=prometheus
            - --concurrency=16
            - --tool-memory=512MiB
            - --drain-timeout=60s
            - --log-format=json
          envFrom:
            - secretRef: {name: nats}
          ports:
            - {name: http, containerPort: 4280}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          # 16 calls of 128 MiB, 512 MiB of tools, and the rest for queues and the compiler.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/toolhost/policy, readOnly: true}
            - {name: http, mountPath: /etc/toolhost/http, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: policy, configMap: {name: policy}}
        - {name: http, secret: {secretName: http}}
        # Compiled code and the audit spool. The spool outlasts the container, but not the pod.
        - {name: state, emptyDir: {sizeLimit: 8Gi}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: workers
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: toolhost}

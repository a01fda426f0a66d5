# One Valkey, on a volume. While it restarts, visd answers 503.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: visd-valkey
spec:
  serviceName: visd-valkey
  selector:
    matchLabels: {app.kubernetes.io/name: visd-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: visd-valkey}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:8-alpine
          args:
            - valkey-server
            - --requirepass
            - $(REDISCLI_AUTH)
            - --appendonly
            - "yes"
            - --appendfsync
            - always
            - --maxmemory
            - 2gb # visd drops old answers only past 1 GiB, and a full store refuses every frame
            - --maxmemory-policy
            - noeviction
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: visd-valkey, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          resources: # rewriting its log can double its memory
            requests: {cpu: 250m, memory: 2Gi}
            limits: {memory: 4Gi}
          readinessProbe:
            exec: {command: [sh, -c, "valkey-cli ping | grep -q PONG"]}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: valkey}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: visd-valkey
spec:
  selector: {app.kubernetes.io/name: visd-valkey}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: visd-valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: visd-valkey}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: visd}
      ports:
        - {port: valkey}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: visd
spec:
  # The number of replicas is the autoscaler's.
  selector:
    matchLabels: {app.kubernetes.io/name: visd}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: visd}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or the Service would set VISD_PORT to a URL
      terminationGracePeriodSeconds: 40 # longer than --drain-delay-s and --drain-timeout-s
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: visd}
      containers:
        - name: visd
          image: visd
          ports:
            - {name: http, containerPort: 8080}
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: visd-valkey, key: password}
            - {name: VISD_STATE, value: "redis://:$(VALKEY_PASSWORD)@visd-valkey:6379"}
            - {name: VISD_API_KEYS, value: /etc/visd/keys}
            - {name: VISD_DRAIN_DELAY_S, value: "5"} # requests still come after SIGTERM
            - {name: VISD_LOG_FORMAT, value: json}
            - {name: VISD_LOG_REQUESTS, value: failed}
          # visd starts as many threads as the CPU limit allows. Memory is for the model and
          # --max-flight-bytes.
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe: # ten minutes to download the model
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /etc/visd, readOnly: true}
            - {name: models, mountPath: /var/cache/visd}
            - {name: uploads, mountPath: /var/lib/visd}
      volumes:
        - name: keys
          secret: {secretName: visd-keys, defaultMode: 288} # 0440
        - {name: models, emptyDir: {}}
        - {name: uploads, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: visd
spec:
  selector: {app.kubernetes.io/name: visd}
  ports:
    - {name: http, port: 8080, targetPort: http}

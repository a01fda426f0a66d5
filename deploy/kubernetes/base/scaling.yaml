apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: visd
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: visd}
---
# It goes by how long frames wait for the engine, which means the same on a CPU and a GPU. The
# metric comes from ../prometheus-adapter.yaml; without it, there stay minReplicas.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: visd
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: visd}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: visd_mean_queue_seconds}
        target: {type: AverageValue, averageValue: 250m}
  # A wait grows much faster than the load, so a step in proportion to it would overshoot.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60
      policies:
        - {type: Percent, value: 50, periodSeconds: 60}
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}

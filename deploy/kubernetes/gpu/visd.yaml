apiVersion: apps/v1
kind: Deployment
metadata:
  name: visd
spec:
  strategy: # there may be no spare GPU for a new pod beside the old ones
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: visd
          resources: # the CPU still decodes and tracks
            requests: {cpu: "4", memory: 4Gi}
            limits: {cpu: "4", memory: 6Gi, nvidia.com/gpu: 1}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: scanside
spec:
  # A cluster seldom has a spare GPU for an extra pod during an update.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    spec:
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: scanside
          resources:
            limits:
              nvidia.com/gpu: 1

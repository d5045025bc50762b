apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: scanside
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: scanside
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
  behavior:
    scaleUp:
      # A new pod compiles its kernels first, which must not read as load.
      stabilizationWindowSeconds: 90
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scanside
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: scanside

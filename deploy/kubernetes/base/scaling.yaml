apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: segb
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: segb }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 50 }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 3600 # load comes at step boundaries, so the quiet between them is no signal
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: segb
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: segb }

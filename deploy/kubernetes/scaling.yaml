# The metric reaches Kubernetes through an adapter such as prometheus-adapter.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: dragoman
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: dragoman }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: { name: dragoman_queue_tokens }
        target: { type: AverageValue, averageValue: "50000" }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dragoman
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: dragoman }

# It needs a Secret named segb: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml, scaling.yaml, redis.yaml, ../../redis]
labels:
  - pairs: { app.kubernetes.io/part-of: segb }

# Apply it beside base or gpu.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [retrain.yaml]
labels:
  - pairs: { app.kubernetes.io/part-of: segb }

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - { name: segb, newName: segb-gpu }
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: segb
      spec:
        strategy: # a surge would wait for ever where no GPU is spare
          rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
        template:
          spec:
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            # These undo any image that the base has set, so that `images` above alone names it.
            initContainers:
              - { name: check-data, image: "segb:0.1.0" }
            containers:
              - name: segb
                image: segb:0.1.0
                env: # an image that cannot use the GPU then refuses to start
                  - { name: SEGB_DEVICE, value: cuda }
                resources:
                  limits: { nvidia.com/gpu: 1, memory: 6Gi }

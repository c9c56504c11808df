apiVersion: batch/v1
kind: CronJob
metadata:
  name: segb-retrain
spec:
  schedule: "15 1 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 43200
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: retrain
              image: segb-train:0.1.0
              args: [retrain, /data/decisions, --work-dir, /data/retrain]
              env:
                - name: SEGB_URL
                  value: http://segb:8000
                - name: SEGB_ADMIN_KEY
                  valueFrom:
                    secretKeyRef: { name: segb, key: admin-key }
                - name: OMP_NUM_THREADS
                  value: "2"
              resources:
                requests: { cpu: "2", memory: 4Gi }
                limits: { memory: 8Gi }
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: data, mountPath: /data }
                - { name: tmp, mountPath: /tmp }
          volumes:
            - name: data
              persistentVolumeClaim: { claimName: segb-data }
            - name: tmp
              emptyDir: {}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: segb
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: { app.kubernetes.io/name: segb }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: segb }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      enableServiceLinks: false # they would set SEGB_PORT to a URL
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: segb }
      initContainers:
        - name: check-data # by default, Kubernetes ignores fsGroup on a ReadWriteMany volume
          image: segb:0.1.0
          command:
            - sh
            - -c
            - >-
              test -w /data || {
              echo "User 10001 cannot write to the claim segb-data. Run chown -R 10001:10001 on its volume." >&2;
              exit 1; }
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: { cpu: 10m, memory: 16Mi }
            limits: { memory: 64Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
      containers:
        - name: segb
          image: segb:0.1.0
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - name: SEGB_REDIS_URL
              value: redis://segb-redis
            - name: SEGB_API_KEY
              valueFrom:
                secretKeyRef: { name: segb, key: api-key }
            - name: SEGB_ADMIN_KEY
              valueFrom:
                secretKeyRef: { name: segb, key: admin-key }
            - name: SEGB_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: segb, key: redis-password }
          resources: # no CPU limit, since throttling shows in the P99
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 2Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          lifecycle:
            preStop: # requests keep coming until every proxy has heard of the stop
              exec: { command: [sleep, "5"] }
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
---
apiVersion: v1
kind: Service
metadata:
  name: segb
spec:
  selector: { app.kubernetes.io/name: segb }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
# All replicas share it: the decision record, retraining's datasets, and deployed bundles.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: segb-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 40Gi }

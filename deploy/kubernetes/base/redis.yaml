apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: segb-redis
spec:
  serviceName: segb-redis
  selector:
    matchLabels: { app.kubernetes.io/name: segb-redis }
  template:
    metadata:
      labels: { app.kubernetes.io/name: segb-redis }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: redis:7-alpine
          args: [redis-server, /etc/redis/redis.conf, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: segb, key: redis-password }
          ports:
            - { name: redis, containerPort: 6379 }
          resources: # more than maxmemory, and up to twice that while it rewrites its log
            requests: { cpu: 250m, memory: 6Gi }
            limits: { memory: 10Gi }
          readinessProbe:
            exec: { command: [sh, -c, redis-cli ping | grep -q PONG] }
            periodSeconds: 2
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/redis }
            - { name: data, mountPath: /data }
      volumes:
        - name: config
          configMap: { name: segb-redis }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi } # during a rewrite, the log takes up to three times maxmemory
---
apiVersion: v1
kind: Service
metadata:
  name: segb-redis
spec:
  selector: { app.kubernetes.io/name: segb-redis }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: segb-redis
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: segb-redis }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: segb }
      ports:
        - port: redis

# What all three Deployments have.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: all
spec:
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        prometheus.io/path: /actuator/prometheus
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The shutdown delay, then 8s for running work.
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: settings
          configMap: { name: gmap }
      containers:
        - name: service
          env:
            - { name: SPRING_PROFILES_ACTIVE, value: production }
            - { name: SPRING_CONFIG_ADDITIONAL_LOCATION, value: /config/application.yml }
            - name: GMAP_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: gmap, key: admin-token } }
          volumeMounts:
            - { name: settings, mountPath: /config, readOnly: true }
          ports:
            - { name: management, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /actuator/health/liveness, port: management }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /actuator/health/readiness, port: management }
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            # For 10,000 connections, and the bounds on requests and answers in transit.
            limits: { memory: 640Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }

apiVersion: apps/v1
kind: Deployment
metadata:
  name: bidservice
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: bidservice }
  template:
    metadata:
      labels: { app.kubernetes.io/name: bidservice }
    spec:
      containers:
        - name: service
          image: gmap-bidservice
          ports:
            - { name: http, containerPort: 8081 }
          env:
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: gmap, key: bidservice-database-url } }
            - { name: GMAP_ROLE, value: api }
            - { name: USERSERVICE_URL, value: "http://userservice:8080/userservice" }
            # Its actuator is on another port.
            - { name: GMAP_USERSERVICE_PROBE, value: "off" }
            - name: GMAP_USERSERVICE_OAUTH_CLIENTID
              valueFrom: { secretKeyRef: { name: gmap, key: client-id, optional: true } }
            - name: GMAP_USERSERVICE_OAUTH_CLIENTSECRET
              valueFrom: { secretKeyRef: { name: gmap, key: client-secret, optional: true } }
---
apiVersion: v1
kind: Service
metadata:
  name: bidservice
spec:
  selector: { app.kubernetes.io/name: bidservice }
  ports:
    - { name: http, port: 8081, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bidservice
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: bidservice }

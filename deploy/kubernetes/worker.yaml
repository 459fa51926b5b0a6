apiVersion: apps/v1
kind: Deployment
metadata:
  name: bidservice-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: bidservice-worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: bidservice-worker }
    spec:
      containers:
        - name: service
          image: gmap-bidservice
          env:
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: gmap, key: bidservice-database-url } }
            - { name: GMAP_ROLE, value: worker }
            - { name: USERSERVICE_URL, value: "http://userservice:8080/userservice" }
            # Its actuator is on another port.
            - { name: GMAP_USERSERVICE_PROBE, value: "off" }
            - name: GMAP_USERSERVICE_OAUTH_CLIENTID
              valueFrom: { secretKeyRef: { name: gmap, key: client-id, optional: true } }
            - name: GMAP_USERSERVICE_OAUTH_CLIENTSECRET
              valueFrom: { secretKeyRef: { name: gmap, key: client-secret, optional: true } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bidservice-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: bidservice-worker }

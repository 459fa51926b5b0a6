apiVersion: apps/v1
kind: Deployment
metadata:
  name: userservice
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: userservice }
  template:
    metadata:
      labels: { app.kubernetes.io/name: userservice }
    spec:
      containers:
        - name: service
          image: gmap-userservice
          ports:
            - { name: http, containerPort: 8080 }
          env:
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: gmap, key: userservice-database-url } }
---
apiVersion: v1
kind: Service
metadata:
  name: userservice
spec:
  selector: { app.kubernetes.io/name: userservice }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: userservice
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: userservice }

apiVersion: v1
kind: Service
metadata:
  name: dragoman
spec:
  ports:
    - { name: http, port: 80, targetPort: http }

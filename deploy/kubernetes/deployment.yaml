apiVersion: apps/v1
kind: Deployment
metadata:
  name: dragoman
spec:
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      enableServiceLinks: false # Or the Service would overwrite DRAGOMAN_PORT.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 320
      securityContext: { runAsNonRoot: true, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: dragoman
          image: dragoman
          envFrom:
            - configMapRef: { name: dragoman }
            - secretRef: { name: dragoman, optional: true } # DRAGOMAN_API_KEY
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { nvidia.com/gpu: 1, memory: 16Gi }
          startupProbe: { httpGet: { path: /ready, port: http }, periodSeconds: 5, failureThreshold: 180 }
          readinessProbe: { httpGet: { path: /ready, port: http }, periodSeconds: 5 }
          livenessProbe: { httpGet: { path: /health, port: http }, timeoutSeconds: 5 }
          lifecycle: # The Service forgets the pod before it stops taking requests.
            preStop: { exec: { command: [sleep, "10"] } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - { name: data, emptyDir: {} }

# kubectl apply -k deploy/kubernetes     after setting the image's name below
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml]
labels:
  - pairs: { app.kubernetes.io/name: dragoman }
    includeSelectors: true
images:
  - { name: dragoman, newName: registry.example.com/dragoman, newTag: 0.1.0 }
configMapGenerator:
  - name: dragoman
    literals:
      - DRAGOMAN_MODELS=google-t5/t5-small
      - DRAGOMAN_DRAIN_TIMEOUT=300

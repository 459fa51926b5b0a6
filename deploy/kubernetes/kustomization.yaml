# docs/kubernetes.md says what to give it: the two images, and the Secret `gmap`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - userservice.yaml
  - bidservice.yaml
  - worker.yaml
patches:
  - path: common.yaml
    target: { kind: Deployment }
# Its name changes with its content, so a new setting rolls the pods.
configMapGenerator:
  - name: gmap
    files: [application.yml]

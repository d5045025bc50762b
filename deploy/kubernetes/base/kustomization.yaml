apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - scaling.yaml
labels:
  - pairs:
      app.kubernetes.io/name: scanside
    includeSelectors: true
images:
  - name: scanside
    newTag: 0.1.0

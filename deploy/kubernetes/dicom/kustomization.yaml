# The DICOM node. It reads site.toml from the ConfigMap scanside-site; its spool must be "/var/lib/scanside/spool".
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - node.yaml
patches:
  - path: deployment.yaml
  - target: {kind: HorizontalPodAutoscaler}
    patch: "{$patch: delete, kind: HorizontalPodAutoscaler, metadata: {name: scanside}}"

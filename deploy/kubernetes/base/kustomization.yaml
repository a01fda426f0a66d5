# Needs the secrets visd-keys and visd-valkey, and the image in a registry; see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - visd.yaml
  - scaling.yaml
  - valkey.yaml

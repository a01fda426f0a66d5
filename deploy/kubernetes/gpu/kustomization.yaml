# One GPU for each replica. It needs NVIDIA's device plugin, and the image of the target `cuda`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - {name: visd, newTag: cuda}
patches:
  - path: visd.yaml

# Gives each agent its machine: the container engine, the disks and the network. That is as much as root there.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: agent.yaml

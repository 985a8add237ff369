# docs/containers.md lists the secrets to make first. Scaling needs KEDA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: claimwatch
resources:
  - settings.yaml
  - init.yaml
  - agents.yaml
  - scorer.yaml
  - feed.yaml # leave it out if agents read a --topic of yours
  - scaling.yaml
images:
  - name: claimwatch
    newName: registry.example.com/claimwatch
    newTag: 0.1.0
patches:
  - path: pod.yaml
    target: { kind: Deployment|Job }

# What every pod has in common.
- op: add
  path: /spec/template/spec/automountServiceAccountToken
  value: false
- op: add
  path: /spec/template/spec/enableServiceLinks # they would add variables that start with CLAIMWATCH_
  value: false
- op: add
  path: /spec/template/spec/terminationGracePeriodSeconds
  value: 60
- op: add
  path: /spec/template/spec/securityContext
  value: { runAsNonRoot: true, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
- op: add
  path: /spec/template/spec/volumes
  value:
    - { name: home, emptyDir: {} }
    - { name: tmp, emptyDir: {} }
    - { name: ca, secret: { secretName: claimwatch-ca } }
- op: add
  path: /spec/template/spec/containers/0/volumeMounts
  value:
    - { name: home, mountPath: /home/claimwatch }
    - { name: tmp, mountPath: /tmp }
    - { name: ca, mountPath: /etc/claimwatch, readOnly: true }
- op: add
  path: /spec/template/spec/containers/0/securityContext
  value: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }

# Apart from the control plane's, so that nothing here can mount the keys, and nothing there a folder of the machine.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-nodes
  labels:
    pod-security.kubernetes.io/enforce: privileged

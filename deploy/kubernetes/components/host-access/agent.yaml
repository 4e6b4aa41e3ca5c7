apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
  namespace: berth-nodes
spec:
  template:
    spec:
      # The engine publishes pods' ports on the machine's address.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The agent enters each pod's network by its process id.
      hostPID: true
      shareProcessNamespace: null
      securityContext: { runAsUser: 0, runAsGroup: 0, seccompProfile: null }
      initContainers: null
      containers:
        - name: berth
          env:
            - { name: BERTH_CONTAINER_ENGINE, value: /run/engine/podman.sock }
            # The machine's links, routes and firewall are Kubernetes' to manage.
            - { name: BERTH_POD_NETWORK, value: "off" }
          securityContext:
            $patch: replace
            privileged: true
          volumeMounts:
            # At the machine's own path, and with its mounts, since the engine binds pods' volumes from there.
            - { name: home, mountPath: /var/lib/berth, mountPropagation: Bidirectional }
            - { name: engine, mountPath: /run/engine }
            - { name: devices, mountPath: /dev }
      volumes:
        # The folder, since the socket is a new file whenever the engine restarts.
        - name: engine
          hostPath: { path: /run/podman, type: Directory }
        - name: devices
          hostPath: { path: /dev, type: Directory }

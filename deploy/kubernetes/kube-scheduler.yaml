# For kube-scheduler's --config.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
# From 100 nodes up, the extender would otherwise be shown only a sample, which may miss every node with free disk.
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: http://open-local-scheduler-extender.kube-system:23000/scheduler
    filterVerb: predicates
    prioritizeVerb: priorities
    preemptVerb: preemption
    weight: 10
    nodeCacheCapable: true
    httpTimeout: 5s
    # While the extender is down, pods are placed without it. With false, no pod at all is placed until it is back.
    ignorable: true

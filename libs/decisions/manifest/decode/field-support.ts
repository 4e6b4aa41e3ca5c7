import { PRIVATE } from '../../../model/routes/annotations.ts';

/** What becomes of a Kubernetes field that the protos lack. A field that they have is honoured. */
export interface FieldPolicy {
  /** "dropped" is for what a Kubernetes server writes, and so turns up in the output of `kubectl get`. */
  readonly action: 'dropped' | 'warned' | 'refused';
  readonly reason: string;
  /** A value that asks for what Berth does anyway, and so gets no warning or refusal. A mapping is "key: value". */
  readonly harmless?: string | boolean;
  /** Values that are refused despite `action`, because ignoring them would expose something private. */
  readonly unsafe?: RegExp;
}

const dropped: FieldPolicy = { action: 'dropped', reason: 'a Kubernetes server writes it' };

function warned(reason: string, harmless?: string | boolean): FieldPolicy {
  return { action: 'warned', reason, harmless };
}

function refused(reason: string, harmless?: string | boolean): FieldPolicy {
  return { action: 'refused', reason, harmless };
}

function all(names: string, policy: FieldPolicy): Record<string, FieldPolicy> {
  return Object.fromEntries(names.split(/\s+/).map((name) => [name, policy]));
}

const NO_ACCOUNTS = 'pods get no service account';
const NO_WINDOWS = 'there are no Windows nodes';
const NO_CLOUD = 'there is no cloud load balancer; every router serves the port';
const NO_CLAIMS = 'there is no dynamic resource allocation; use an extended resource';

const confinement = {
  seLinuxOptions: refused('SELinux labels are not applied'),
  windowsOptions: warned(NO_WINDOWS),
};

/** By the name of the message that the field would be in. */
export const unsupportedFields: Readonly<Record<string, Readonly<Record<string, FieldPolicy>>>> = {
  ObjectMeta: {
    ...all('managedFields selfLink', dropped),
    generateName: warned('names are not generated; metadata.name is used'),
    finalizers: warned('deletion does not wait for finalizers'),
  },
  OwnerReference: { blockOwnerDeletion: dropped },
  ObjectReference: all('resourceVersion fieldPath', dropped),
  NamespaceSpec: all('finalizers', dropped),
  // The message has podCIDR, for the controller to write. The kind's admission drops it.
  NodeSpec: all('podCIDR podCIDRs providerID externalID configSource', dropped),
  Event: all('source eventTime series action related reportingInstance', dropped),
  PodSpec: {
    serviceAccountName: warned(NO_ACCOUNTS, 'default'),
    serviceAccount: warned(NO_ACCOUNTS, 'default'),
    automountServiceAccountToken: warned(NO_ACCOUNTS, false),
    schedulerName: warned("Berth's scheduler places every pod", 'default-scheduler'),
    hostnameOverride: warned('the host name comes from hostname'),
    os: warned('select nodes by the label kubernetes.io/os'),
    hostUsers: refused('pods get no user namespace of their own', true),
    runtimeClassName: refused('there are no runtime classes, so the pod would run without that isolation'),
    ephemeralContainers: refused('use berth exec'),
    schedulingGroup: refused('use gang'),
    resourceClaims: refused(NO_CLAIMS),
    resources: refused('set resources on each container'),
  },
  PodSecurityContext: {
    ...confinement,
    seLinuxChangePolicy: warned('SELinux labels are not applied'),
    supplementalGroupsPolicy: refused("the image's groups are always kept", 'Merge'),
  },
  Container: {
    stdinOnce: warned('standard input stays open', false),
    resizePolicy: warned('a resize never restarts a container'),
    restartPolicyRules: refused("the pod's restartPolicy applies to every exit code"),
  },
  EnvVarSource: { fileKeyRef: refused('use a ConfigMap or a Secret') },
  ResourceRequirements: { claims: refused(NO_CLAIMS) },
  VolumeMount: {
    recursiveReadOnly: refused('only the mount itself is made read-only', 'Disabled'),
  },
  LifecycleHandler: { tcpSocket: refused('Kubernetes does not run it either') },
  SecurityContext: { ...confinement, procMount: refused('/proc is always masked', 'Default') },
  AppArmorProfile: { localhostProfile: refused('use the type RuntimeDefault') },
  SeccompProfile: { localhostProfile: refused('use the type RuntimeDefault') },
  VolumeProjection: {
    serviceAccountToken: warned(NO_ACCOUNTS),
    ...all('clusterTrustBundle podCertificate', refused('put the certificates in a ConfigMap or a Secret')),
  },
  Volume: {
    ...all('gitRepo image', refused('fill an emptyDir from an init container')),
    ...all(
      `awsElasticBlockStore azureDisk azureFile cephfs cinder fc flexVolume flocker gcePersistentDisk glusterfs
       iscsi nfs photonPersistentDisk portworxVolume quobyte rbd scaleIO storageos vsphereVolume`,
      refused('volumes are local; mount remote storage on the node and use hostPath'),
    ),
  },
  InlineSource: { nodePublishSecretRef: refused('a local volume needs no credentials') },
  ClaimTemplate: all('apiVersion kind status', dropped),
  ClaimSpec: {
    selector: refused('name a retained volume in volumeName'),
    volumeAttributesClassName: refused("a volume's attributes come from its StorageClass"),
  },
  DataSource: { namespace: refused("the snapshot must be in the claim's namespace") },
  StorageClass: { allowedTopologies: refused('give the pod a node affinity') },
  VolumeSpec: {
    ...all(
      'hostPath local nfs iscsi fc rbd cephfs',
      refused('Berth makes volumes from claims; mount a path with hostPath in the pod'),
    ),
    volumeAttributesClassName: refused("a volume's attributes come from its StorageClass"),
  },
  VolumeSnapshotSource: { volumeSnapshotContentName: refused('a snapshot is taken of a claim') },
  NodeLocalStorageSpec: all('nodeName listConfig resourceToBeInited', dropped),
  SpdkConfig: all('rpcSocket', dropped),
  StatefulSetSpec: {
    persistentVolumeClaimRetentionPolicy: warned('claims are always kept'),
    ordinals: refused('ordinals start at 0', 'start: 0'),
  },
  JobSpec: {
    selector: warned('a Job finds its pods by ownership'),
    manualSelector: warned('a Job finds its pods by ownership', false),
    podReplacementPolicy: warned('it cannot be chosen when a stopping pod is replaced', 'TerminatingOrFailed'),
    managedBy: refused('Berth runs every Job itself', 'kubernetes.io/job-controller'),
    ...all('podFailurePolicy backoffLimitPerIndex maxFailedIndexes', refused('only backoffLimit fails a Job')),
    successPolicy: refused('only completions ends a Job'),
  },
  MetricSpec: all('containerResource external object pods', refused("only the pods' CPU use is measured")),
  MetricTarget: { value: refused('use averageValue or averageUtilization') },
  ScalingRules: all('policies selectPolicy tolerance', warned('only the stabilization window slows scaling')),
  ServiceSpec: {
    ...all('clusterIPs ipFamilies healthCheckNodePort', dropped),
    ipFamilyPolicy: warned('Services have only IPv4 addresses', 'SingleStack'),
    loadBalancerIP: warned(NO_CLOUD),
    loadBalancerClass: { ...warned(NO_CLOUD), unsafe: PRIVATE },
    trafficDistribution: warned('traffic goes to ready pods on any node'),
  },
  SliceEndpoint: all('hints deprecatedTopology', dropped),
  Ingress: { status: dropped },
  IngressSpec: { ingressClassName: { ...warned("Berth's routers serve every Ingress to everyone"), unsafe: PRIVATE } },
  IngressBackend: { resource: refused('a backend must be a Service') },
};

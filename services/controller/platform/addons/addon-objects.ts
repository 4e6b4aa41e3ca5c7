import { randomBytes } from 'node:crypto';
import { create, type MessageInitShape } from '@bufbuild/protobuf';
import type { Addon } from '../../../../gen/berth/v1/addon_pb.ts';
import { type Secret, SecretSchema } from '../../../../gen/berth/v1/config_pb.ts';
import type { EnvVarSchema, ResourceRequirements } from '../../../../gen/berth/v1/container_pb.ts';
import type { ObjectMeta } from '../../../../gen/berth/v1/meta_pb.ts';
import { type Service, ServiceSchema } from '../../../../gen/berth/v1/network_pb.ts';
import { type PersistentVolumeClaim, PersistentVolumeClaimSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { type StatefulSet, StatefulSetSchema } from '../../../../gen/berth/v1/workload_pb.ts';
import { ADDON_DATABASE, ADDON_USER, addonScripts, shell } from '../../../../libs/model/apps/addon-scripts.ts';
import { ADDON_LABEL, addonNames } from '../../../../libs/model/apps/addon-types.ts';
import { metaOf, newMetadata, ownerReferenceTo } from '../../../../libs/model/resources/metadata.ts';
import { parseQuantity } from '../../../../libs/model/resources/quantity.ts';

const PASSWORD_KEY = 'password';
const PORT_NAME = 'main';
const CONTAINER_USER = 2000;
/** The share of its memory that a cache may fill. The rest is for connections, and for Redis's dumps. */
const CACHE_SHARE = 0.75;
/** Long enough for a database to replay its log after a crash. */
const START_MAX_SECONDS = 3_600;

/** What an add-on's StatefulSet depends on besides the add-on's spec. */
export interface AddonEnvironment {
  readonly runtime: string;
  readonly resources: ResourceRequirements;
  readonly secret: Secret;
  /** In a tenant's namespace, the agent chooses the user that the pod runs as. */
  readonly ofTenant: boolean;
}

function metadataFor(addon: Addon, name: string, { owned = true } = {}): ObjectMeta {
  const { namespace, name: addonName } = metaOf(addon);
  const ownerReferences = owned ? [ownerReferenceTo(addon)] : [];
  return newMetadata({ namespace, name, labels: { [ADDON_LABEL]: addonName }, ownerReferences });
}

export function newSecret(addon: Addon): Secret {
  const metadata = metadataFor(addon, addonNames.secret(metaOf(addon).name), { owned: false });
  return create(SecretSchema, { metadata, data: { [PASSWORD_KEY]: Buffer.from(randomBytes(24).toString('hex')) } });
}

/** Undefined unless the password needs no escaping in a URL, in SQL or in a server's settings. */
export function passwordIn(secret: Secret | undefined): string | undefined {
  const password = Buffer.from(secret?.data[PASSWORD_KEY] ?? []).toString();
  return /^[-\w]{16,128}$/.test(password) ? password : undefined;
}

export function claimFor(addon: Addon, storage: string): PersistentVolumeClaim {
  return create(PersistentVolumeClaimSchema, {
    metadata: metadataFor(addon, addonNames.claim(metaOf(addon).name), { owned: false }),
    spec: {
      accessModes: ['ReadWriteOnce'],
      storageClassName: addon.spec?.storage?.storageClassName || undefined,
      resources: { requests: { storage } },
    },
  });
}

export function serviceFor(addon: Addon): Service {
  const { name } = metaOf(addon);
  const ports = [{ name: PORT_NAME, protocol: 'TCP', port: addon.spec?.port, targetPort: PORT_NAME }];
  const spec = { selector: { [ADDON_LABEL]: name }, ports };
  return create(ServiceSchema, { metadata: metadataFor(addon, name), spec });
}

/** The URL has the Service's router port, which is the same on every node, so it holds wherever either end moves. */
export function urlOf({ spec }: Addon, service: Service | undefined, secret: Secret | undefined): string | undefined {
  const [port, password] = [service?.spec?.ports[0]?.routerPort, passwordIn(secret)];
  if (!port || !password) return undefined;
  const address = `127.0.0.1:${port}`;
  if (spec?.type === 'redis') return `redis://default:${password}@${address}`;
  if (spec?.type === 'memcached') return `memcached://${address}`;
  if (spec?.type === 'generic') return `tcp://${address}`;
  return `${spec?.type}://${ADDON_USER}:${password}@${address}/${ADDON_DATABASE}`;
}

function variablesFor({ spec }: Addon, environment: AddonEnvironment): MessageInitShape<typeof EnvVarSchema>[] {
  const { runtime, resources, secret } = environment;
  const memory = parseQuantity(resources.limits.memory ?? resources.requests.memory ?? '0');
  const cacheMb = memory && Math.max(1, Math.floor((memory * CACHE_SHARE) / 2 ** 20));
  const nodeAddress = { valueFrom: { fieldRef: { fieldPath: 'status.hostIP' } } };
  const inContainer = runtime === 'container';
  return [
    { name: 'ADDON_TYPE', value: spec?.type },
    { name: 'ADDON_PASSWORD', valueFrom: { secretKeyRef: { name: metaOf(secret).name, key: PASSWORD_KEY } } },
    { name: 'ADDON_LISTEN', ...(inContainer ? { value: '0.0.0.0' } : nodeAddress) },
    { name: 'ADDON_HOST', ...(inContainer ? { value: '127.0.0.1' } : nodeAddress) },
    ...(inContainer ? [{ name: 'PORT', value: String(spec?.port) }] : []),
    ...(cacheMb ? [{ name: 'ADDON_CACHE_MB', value: String(cacheMb) }] : []),
    ...(spec?.env ?? []),
  ];
}

export function statefulSetFor(addon: Addon, environment: AddonEnvironment): StatefulSet {
  const { name } = metaOf(addon);
  const { type = '', image, version, port, args, storage, nodeSelector } = addon.spec ?? {};
  const scripts = addonScripts.get(type);
  const inContainer = environment.runtime === 'container';
  const labels = { [ADDON_LABEL]: name };
  const { uid, generation } = metaOf(environment.secret);
  const accepts = { tcpSocket: { port: PORT_NAME } };
  const answers = scripts?.ping ? { exec: { command: shell(scripts.ping) } } : accepts;
  const container = {
    name: type,
    image: inContainer ? `${image}:${version}` : '',
    command: scripts && shell(scripts.serve),
    args,
    env: variablesFor(addon, environment),
    ports: [{ name: PORT_NAME, containerPort: port }],
    resources: environment.resources,
    volumeMounts: storage && [{ name: 'data', mountPath: '/data' }],
    startupProbe: { ...answers, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: START_MAX_SECONDS },
    readinessProbe: { ...answers, periodSeconds: 10, timeoutSeconds: 10 },
    lifecycle: scripts?.stop ? { preStop: { exec: { command: shell(scripts.stop) } } } : undefined,
  };
  const choosesUser = inContainer && scripts && !environment.ofTenant;
  return create(StatefulSetSchema, {
    metadata: metadataFor(addon, name),
    spec: {
      replicas: 1,
      serviceName: name,
      selector: { matchLabels: labels },
      template: {
        // The annotation changes with the Secret, so a new password restarts the pod.
        metadata: { labels, annotations: { 'berth/credentials': `${uid}/${generation}` } },
        spec: {
          containers: [container],
          volumes: storage && [{ name: 'data', persistentVolumeClaim: { claimName: addonNames.claim(name) } }],
          nodeSelector,
          enableServiceLinks: false,
          securityContext: choosesUser ? { runAsUser: CONTAINER_USER, runAsGroup: CONTAINER_USER } : undefined,
        },
      },
    },
  });
}

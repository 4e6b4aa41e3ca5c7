import { create, type MessageInitShape } from '@bufbuild/protobuf';
import {
  type App,
  AppStatusSchema,
  type Release,
  ReleaseSchema,
  type ReleaseSpecSchema,
  ReleaseStatusSchema,
} from '../../../gen/berth/v1/app_pb.ts';
import { type Secret, SecretSchema } from '../../../gen/berth/v1/config_pb.ts';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { check, type Transaction } from '../../transport/store/operations.ts';
import { kinds } from '../resources/kinds.ts';
import { metaOf, newMetadata, own, ownerReferenceTo, revisionOf, siblingKey } from '../resources/metadata.ts';
import { putObject, targetOf } from '../resources/object-operations.ts';
import { APP_LABEL, appNames } from './names.ts';

type ConfigData = Secret['data'];
export type NewReleaseSpec = Omit<MessageInitShape<typeof ReleaseSpecSchema>, '$typeName'>;
type StatusFields<Status> = Partial<Omit<NonNullable<Status>, '$typeName' | '$unknown'>>;

export const numberOf = (release: Release): number => release.spec?.number ?? 0;
export const phaseOf = (release: Release): string => release.status?.phase ?? '';

/** Metadata for a new object that is deleted together with its App or Release. */
export function ownedMetadata(owner: App | Release, name: string): ObjectMeta {
  const app = owner.$typeName === ReleaseSchema.typeName ? (owner.spec?.app ?? '') : metaOf(owner).name;
  const { namespace } = metaOf(owner);
  return newMetadata({ namespace, name, labels: { [APP_LABEL]: app }, ownerReferences: [ownerReferenceTo(owner)] });
}

export function withAppStatus(app: App, changes: StatusFields<App['status']>): App {
  return { ...app, status: { ...(app.status ?? create(AppStatusSchema)), ...changes } };
}

export function withReleaseStatus(release: Release, changes: StatusFields<Release['status']>): Release {
  return { ...release, status: { ...(release.status ?? create(ReleaseStatusSchema)), ...changes } };
}

export const isBeingBuilt = (release: Release): boolean => ['Pending', 'Building'].includes(phaseOf(release));
export const isDeadEnd = (release: Release): boolean => ['Failed', 'Cancelled'].includes(phaseOf(release));

/** True if the release advances by itself. A Built release with a reason, such as AutoDeployOff, stays as it is. */
export function isUnderWay(release: Release): boolean {
  const phase = phaseOf(release);
  return isBeingBuilt(release) || phase === 'Deploying' || (phase === 'Built' && release.status?.reason === '');
}

/** Names the variables that differ, never their values. Empty when none does. */
export function describeConfigChange(before: ConfigData, after: ConfigData): string {
  const differs = ([name, value]: [string, Uint8Array]): boolean => {
    const old = own(before, name);
    return old === undefined || Buffer.compare(old, value) !== 0;
  };
  const set = Object.entries(after).flatMap((entry) => (differs(entry) ? [entry[0]] : []));
  const unset = Object.keys(before).filter((name) => !Object.hasOwn(after, name));
  const parts = Object.entries({ Set: set, Unset: unset }).filter(([, names]) => names.length > 0);
  return parts.map(([verb, names]) => `${verb} ${names.sort().join(', ')}`).join('; ');
}

interface ReleaseRequest {
  readonly app: App;
  /** The app's config as it is now. */
  readonly config: Secret | undefined;
  readonly spec: NewReleaseSpec;
  /** The release whose build is reused. */
  readonly base?: Release;
  /** The config to run with, if it is not the app's present one. */
  readonly data?: ConfigData;
}

const DESCRIPTION_MAX_LENGTH = 200;

/**
 * The transaction that stores the app's next release and its copy of the config. It also takes the release's number, so
 * it conflicts if the app, its config or the base release has changed since it was read.
 */
export function planRelease(request: ReleaseRequest): { number: number; transaction: Transaction } {
  const { app, config, spec, base, data = config?.data } = request;
  const { name: appName } = metaOf(app);
  const number = (app.status?.lastRelease ?? 0) + 1;
  const name = appNames.release(appName, number);
  const image = base ? undefined : spec.source?.image;
  const build = image ? { image, language: 'Image', processes: { web: '' } } : base?.status?.build;
  const release = create(ReleaseSchema, {
    metadata: ownedMetadata(app, name),
    spec: {
      source: base?.spec?.source,
      ...spec,
      description: spec.description?.slice(0, DESCRIPTION_MAX_LENGTH),
      app: appName,
      number,
      basedOn: base && numberOf(base),
      configVersion: String(revisionOf(config)),
      autoDeploy: app.spec?.autoDeploy,
      expireAfterMinutes: app.spec?.expireAfterMinutes,
      buildpacks: (base ?? app).spec?.buildpacks,
    },
    status: { phase: build ? 'Built' : 'Pending', build, deployRequested: base !== undefined },
  });
  const copy = create(SecretSchema, { metadata: ownedMetadata(release, name), type: 'Opaque', data, immutable: true });
  const configKey = siblingKey(app, appNames.config(appName));
  const transaction = [
    check({ collection: kinds.Secret.collection, key: configKey, ifRevision: revisionOf(config) }),
    ...(base ? [check(targetOf(base))] : []),
    putObject(withAppStatus(app, { lastRelease: number })),
    putObject(release),
    putObject(copy),
  ];
  return { number, transaction };
}

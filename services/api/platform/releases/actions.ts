// What users can do to an app's releases through AppService: set config, deploy, roll back and cancel.
import { create } from '@bufbuild/protobuf';
import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import type { DeployRequest, SetConfigRequest } from '../../../../gen/berth/v1/app_service_pb.ts';
import { SecretSchema } from '../../../../gen/berth/v1/config_pb.ts';
import { BerthError, invalid, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../../libs/basics/text/wording.ts';
import { appNames } from '../../../../libs/model/apps/names.ts';
import {
  describeConfigChange,
  isUnderWay,
  numberOf,
  ownedMetadata,
  phaseOf,
  planRelease,
  withAppStatus,
  withReleaseStatus,
} from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, revisionOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import type { Api } from '../../context.ts';
import { checkImageAllowed } from './plan-limits.ts';
import { createRelease, releasesOf, requireRelease, updateApp } from './store-release.ts';

const VARIABLE_NAME = /^[A-Za-z_]\w{0,199}$/;
/** Berth sets these, or the shell that starts a process would not pass them on as they are. */
const RESERVED = /^(PORT|HOME|PWD|OLDPWD|SHLVL|IFS|_|__proto__|BERTH_\w*)$/;
/** Linux refuses to pass a longer variable to a program. */
const VALUE_MAX_BYTES = 127 * 1024;
const CONFIG_MAX_BYTES = 256 * 1024;
const IMAGE = /^[A-Za-z0-9][-\w.:/@]{0,499}$/;

/** An authorized request about an app, and who made it. */
export interface AppRequest extends Pick<Api, 'store' | 'caches'> {
  readonly app: App;
  readonly author: string;
}

/** Resolves to the config's new version, or to an empty string if nothing changed. */
export async function setConfig({ store, app, author }: AppRequest, { set, unset }: SetConfigRequest): Promise<string> {
  for (const { name, value } of set) {
    // The message leaves the name out, since it may be a secret value that was mistyped.
    if (!VARIABLE_NAME.test(name)) invalid('a name must be letters, digits and "_", and not start with a digit');
    if (RESERVED.test(name)) invalid(`${name} is reserved, and cannot be set`);
    if (value.includes('\0')) invalid(`the value of ${name} has a zero byte, which no variable can hold`);
    if (Buffer.byteLength(value) > VALUE_MAX_BYTES) invalid(`the value of ${name} is larger than 127 KiB`);
  }
  const { revision } = await updateApp(store, app, (current) => {
    const name = appNames.config(metaOf(app).name);
    const config = current.config ?? create(SecretSchema, { metadata: ownedMetadata(app, name), type: 'Opaque' });
    const missing = unset.find((each) => !Object.hasOwn(config.data, each));
    if (missing !== undefined) throw new BerthError('NotFound', `${quote(missing)} is not set`);
    const kept = Object.entries(config.data).filter(([each]) => !unset.includes(each));
    const entries = new Map([...kept, ...set.map((each) => [each.name, Buffer.from(each.value)] as const)]);
    const bytes = [...entries].reduce((sum, [each, value]) => sum + each.length + value.length, 0);
    if (bytes > CONFIG_MAX_BYTES) invalid(`the config would hold ${bytes} bytes; the limit is 256 KiB`);
    const changed = { ...config, data: Object.fromEntries(entries) };
    if (describeConfigChange(config.data, changed.data) === '') return { transaction: [] };
    return { transaction: [putObject(changed), putObject(withAppStatus(current.app, { configAuthor: author }))] };
  });
  return revision === 0n ? '' : String(revision);
}

function checkDeployable(release: Release, phases: readonly string[], advice: string): void {
  const version = `v${numberOf(release)}`;
  if (!phases.includes(phaseOf(release))) refuse(`${version} is ${phaseOf(release)}; ${advice}`);
  if (release.status?.pruned) refuse(`the build of ${version} has been pruned; push its code again`);
}

export async function deploy({ store, caches, app, author }: AppRequest, { what }: DeployRequest): Promise<number> {
  if (what.case === undefined) return invalid('give an image or a release');
  if (what.case === 'image') {
    const image = what.value;
    if (!IMAGE.test(image)) invalid(`${quote(image)} is not the name of an image`);
    await checkImageAllowed({ store, caches }, app, image);
    return createRelease(store, app, { cause: 'image', author, description: `Deploy ${image}`, source: { image } });
  }
  const { number } = await updateApp(store, app, async (current) => {
    const release = await requireRelease(store, app, what.value);
    checkDeployable(release, ['Built'], 'only a built one can be deployed, and an earlier one is rolled back to');
    if (release.spec?.configVersion !== String(revisionOf(current.config))) {
      const description = `Deploy v${what.value} with the present config`;
      return planRelease({ ...current, base: release, spec: { cause: 'config', author, description } });
    }
    const requested = withReleaseStatus(release, { deployRequested: true, reason: '', message: '' });
    return { number: what.value, transaction: [putObject(requested)] };
  });
  return number;
}

async function previousRelease(store: Store, app: App): Promise<Release> {
  const timeOf = ({ status }: Release): number => Date.parse(status?.deployTime ?? '');
  const earlier = (await releasesOf(store, app)).filter((release) => phaseOf(release) === 'Superseded');
  return earlier.sort((a, b) => timeOf(b) - timeOf(a))[0] ?? refuse(`${metaOf(app).name} has no earlier release`);
}

export async function rollback({ store, app, author }: AppRequest, target: number): Promise<number> {
  const { number } = await updateApp(store, app, async (current) => {
    const base = await (target === 0 ? previousRelease(store, app) : requireRelease(store, app, target));
    checkDeployable(base, ['Superseded', 'Deployed'], 'only one that has served can be rolled back to');
    const config = await store.getObject(kinds.Secret, siblingKey(app, metaOf(base).name));
    if (config === undefined) refuse(`the config of v${numberOf(base)} has been deleted`);
    const spec = { cause: 'rollback', author, description: `Roll back to v${numberOf(base)}` };
    return planRelease({ ...current, base, data: config.data, spec });
  });
  return number;
}

export async function cancelRelease({ store, app, author }: AppRequest, number: number): Promise<void> {
  await updateApp(store, app, async () => {
    const release = await requireRelease(store, app, number);
    if (!isUnderWay(release)) refuse(`v${number} is ${phaseOf(release)}, so there is nothing to cancel`);
    const cancelled = { phase: 'Cancelled', reason: 'Cancelled', message: `cancelled by ${author}` };
    return { transaction: [putObject(withReleaseStatus(release, cancelled))] };
  });
}

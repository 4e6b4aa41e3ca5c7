import { equals } from '@bufbuild/protobuf';
import type { Addon } from '../../../../gen/berth/v1/addon_pb.ts';
import { type Secret, SecretSchema } from '../../../../gen/berth/v1/config_pb.ts';
import { metaOf, own, withNextGeneration } from '../../../../libs/model/resources/metadata.ts';

/** On an app's config: which add-on set which variable, as "VARIABLE=addon,…". It outlives a deleted add-on. */
const LINKS_ANNOTATION = 'berth/links';

export interface AddonLink {
  readonly addon: string;
  readonly variable: string;
  /** Undefined while the add-on has no URL yet. */
  readonly url: string | undefined;
}

/** From a variable to the add-on that set it. */
export function linksIn(config: Secret | undefined): Map<string, string> {
  const text = own(metaOf(config ?? {}).annotations, LINKS_ANNOTATION) ?? '';
  return new Map([...text.matchAll(/\b(\w+)=([-\w]+)/g)].map(([, variable = '', addon = '']) => [variable, addon]));
}

/** The config with exactly these links in it, or undefined if it has them. What a person set is never overwritten. */
export function withLinks(config: Secret, links: readonly AddonLink[]): Secret | undefined {
  const data = new Map(Object.entries(config.data));
  const setBy = linksIn(config);
  for (const [variable, addon] of setBy) {
    if (links.some((link) => link.variable === variable && link.addon === addon)) continue;
    setBy.delete(variable);
    data.delete(variable);
  }
  for (const { addon, variable, url } of links) {
    const held = data.get(variable);
    const isFree = !setBy.has(variable) && (held === undefined || Buffer.from(held).toString() === url);
    if (url === undefined || !(isFree || setBy.get(variable) === addon)) continue;
    setBy.set(variable, addon);
    data.set(variable, Buffer.from(url));
  }
  const { [LINKS_ANNOTATION]: _, ...annotations } = metaOf(config).annotations;
  if (setBy.size > 0) annotations[LINKS_ANNOTATION] = [...setBy].map((pair) => pair.join('=')).join();
  const changed = { ...config, data: Object.fromEntries(data), metadata: { ...metaOf(config), annotations } };
  return equals(SecretSchema, changed, config) ? undefined : withNextGeneration(changed);
}

interface LinkProblem {
  readonly reason: 'AppNotFound' | 'VariableTaken' | 'Linking';
  readonly message: string;
}

/** Why each of an add-on's links is not in effect. `configOf` returns null for an app that does not exist. */
export function linkProblems(addon: Addon, configOf: (app: string) => Secret | undefined | null): LinkProblem[] {
  return (addon.spec?.links ?? []).flatMap(({ app, variable }): LinkProblem[] => {
    const config = configOf(app);
    if (config === null) return [{ reason: 'AppNotFound', message: `there is no app ${app}` }];
    const setter = linksIn(config).get(variable);
    if (setter === metaOf(addon).name) return [];
    if (own(config?.data ?? {}, variable) === undefined) return [{ reason: 'Linking', message: '' }];
    const by = setter ? `add-on ${setter}` : 'hand';
    return [{ reason: 'VariableTaken', message: `${variable} of ${app} is already set by ${by}` }];
  });
}

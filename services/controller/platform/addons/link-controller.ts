import { addonNames } from '../../../../libs/model/apps/addon-types.ts';
import { appNames } from '../../../../libs/model/apps/names.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { isOwnedBy, metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../../context.ts';
import { startReconciler } from '../../reconcile/reconciler.ts';
import { urlOf } from './addon-objects.ts';
import { type AddonLink, withLinks } from './links.ts';

const CONFIG_SUFFIX = appNames.config('');

/**
 * Keeps the URLs of linked add-ons in each app's config. It reconciles apps and not add-ons, so a link is also removed
 * if its add-on was deleted while no controller ran. The config controller then releases the changed config.
 */
export function startLinkController(term: Term, context: ControllerContext): void {
  const addons = context.informer(kinds.Addon);
  const secrets = context.informer(kinds.Secret);
  const services = context.informer(kinds.Service);

  function linksTo(namespace: string, app: string): AddonLink[] {
    return [...addons.items].flatMap(([key, addon]) => {
      const { name } = metaOf(addon);
      const links = addon.spec?.links.filter((link) => link.app === app && key.startsWith(`${namespace}/`)) ?? [];
      const service = services.items.get(key);
      const ours = service && isOwnedBy(service, addon) ? service : undefined;
      const secret = secrets.items.get(`${namespace}/${addonNames.secret(name)}`);
      return links.map(({ variable }) => ({ addon: name, variable, url: urlOf(addon, ours, secret) }));
    });
  }

  const queue = startReconciler(term, context, {
    kind: kinds.App,
    reconcile(app) {
      const { namespace, name } = metaOf(app);
      const config = secrets.items.get(`${namespace}/${appNames.config(name)}`);
      const next = config && withLinks(config, linksTo(namespace, name));
      return { transactions: next && [[putObject(next)]] };
    },
  });

  function requeueLinksOf(key: string, addon = addons.items.get(key)): void {
    for (const { app } of addon?.spec?.links ?? []) queue.add(`${splitKey(key).namespace}/${app}`);
  }
  addons.onChange((key, next, previous) => {
    for (const addon of [next, previous]) requeueLinksOf(key, addon);
  }, term.signal);
  services.onChange((key) => requeueLinksOf(key), term.signal);
  secrets.onChange((key) => {
    if (key.endsWith(CONFIG_SUFFIX)) queue.add(key.slice(0, -CONFIG_SUFFIX.length));
    else requeueLinksOf(key.slice(0, -addonNames.secret('').length));
  }, term.signal);
}

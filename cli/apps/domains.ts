import { create } from '@bufbuild/protobuf';
import type { Command } from 'commander';
import { DomainSchema } from '../../gen/berth/v1/app_pb.ts';
import { BerthError, invalid, refuse } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import { kinds, wrap } from '../../libs/model/resources/kinds.ts';
import { findCondition } from '../../libs/model/resources/metadata.ts';
import { addExamples } from '../options/common.ts';
import { type AppSession, addAppOptions, editApp, fetchApp, warnOfConditions, withApp } from './app-session.ts';

function removeHost(session: AppSession, host: string): Promise<unknown> {
  return editApp(session, ({ spec }) => {
    spec.domains = spec.domains.filter((each) => each !== host);
  });
}

async function reserveDomain({ client, target }: AppSession, name: string): Promise<void> {
  const domain = create(DomainSchema, { metadata: { name }, spec: { owner: target.namespace } });
  if ((await client.get(kinds.Domain, name))?.spec?.owner === target.namespace) return;
  const { problems } = await client.resources.apply({ resources: [wrap(domain)] });
  const refusals = problems.filter(({ warning }) => !warning);
  if (refusals.some(({ field }) => field === 'spec.owner')) {
    throw new BerthError('AlreadyExists', `another namespace holds the Domain ${name}`);
  }
  if (refusals.length > 0)
    invalid(refusals.map(({ field, message }) => `Domain ${name}: ${field}: ${message}`).join('\n'));
}

function add(given: string, options: { claim?: boolean }, command: Command): Promise<void> {
  const host = given.toLowerCase();
  return withApp(command, async (session) => {
    let isNew = false;
    const { status } = await editApp(session, ({ spec }) => {
      isNew = !spec.domains.includes(host);
      spec.domains = [...new Set([...spec.domains, host])];
    });
    if (!status?.hosts.includes(host)) {
      await removeHost(session, host);
      refuse(findCondition(status?.conditions, 'Routed')?.message ?? '');
    }
    try {
      if (options.claim) await reserveDomain(session, host);
    } catch (error) {
      if (isNew) await removeHost(session, host);
      throw error;
    }
    console.log(`${host} leads to ${session.target.app}`);
    console.error('Point its DNS record at a machine that runs a router.');
  });
}

function remove(given: string, _options: object, command: Command): Promise<void> {
  const host = given.toLowerCase();
  return withApp(command, async (session) => {
    const { app } = session.target;
    if (!(await fetchApp(session)).spec?.domains.includes(host)) {
      throw new BerthError('NotFound', `${printable(host)} was not added to ${app}`);
    }
    await removeHost(session, host);
    console.log(`${host} no longer leads to ${app}`);
  });
}

function list(_options: object, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const app = await fetchApp(session);
    for (const host of app.status?.hosts ?? []) console.log(host);
    warnOfConditions(app);
  });
}

export function addDomainCommands(app: Command): void {
  const domains = app.command('domains').description("An app's host names.");
  addExamples(domains, 'berth app domains add shop.example.com');
  const listing = domains.command('list', { isDefault: true }).description('Print the host names that lead to it.');
  addExamples(addAppOptions(listing), 'berth app domains list -a shop').action(list);
  const adding = domains.command('add').description('Route a host name to it.').argument('<host>');
  adding.option('--claim', 'also keep the name, and all under it, for this namespace');
  addExamples(addAppOptions(adding), 'berth app domains add example.com --claim').action(add);
  const removing = domains.command('remove').description('Stop routing a host name to it.').argument('<host>');
  addExamples(addAppOptions(removing), 'berth app domains remove shop.example.com').action(remove);
}

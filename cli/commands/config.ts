import { isUtf8 } from 'node:buffer';
import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import { BerthError, hasCode, invalid, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { escapeUnsafe, printable } from '../../libs/basics/text/wording.ts';
import { appNames } from '../../libs/model/apps/names.ts';
import { isUnderWay, numberOf } from '../../libs/model/apps/releases.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { own } from '../../libs/model/resources/metadata.ts';
import {
  type AppSession,
  addAppOptions,
  fetchApp,
  fetchReleases,
  followRelease,
  waitForApp,
  withApp,
} from '../apps/app-session.ts';
import { formatEnvLine, parseEnvFile } from '../apps/env-file.ts';
import { addExamples } from '../options/common.ts';
import { repeatedOption } from '../options/values.ts';

interface SetOptions {
  readonly envFile?: string[];
  readonly fromFile?: string[];
}

function read(path: string): Promise<Buffer> {
  return (path === '-' ? buffer(process.stdin) : readFile(path)).catch((cause) => {
    throw new BerthError('NotFound', `cannot read ${path}: ${messageOf(cause)}`, { cause });
  });
}

async function changeConfig(session: AppSession, set: Map<string, string>, unset: string[]): Promise<void> {
  const { apps, target } = session;
  const { configVersion } = await apps.setConfig({
    ...target,
    set: [...set].map(([name, value]) => ({ name, value })),
    unset,
  });
  if (configVersion === '') return console.log('The config is unchanged');
  console.log(printable(`${set.size > 0 ? 'Set' : 'Unset'} ${[...set.keys(), ...unset].join(', ')}`));
  const covers = (version = '0'): boolean => BigInt(version) >= BigInt(configVersion);
  const { status } = await fetchApp(session);
  if (!status?.lastRelease) return;
  const busy = (await fetchReleases(session)).find((each) => isUnderWay(each) && !covers(each.spec?.configVersion));
  if (busy) console.error(`Waiting for v${numberOf(busy)}, which is under way`);
  await waitForApp(session, (each) => covers(each.status?.configVersion));
  const release = (await fetchReleases(session))
    .filter((each) => each.spec?.cause === 'config' && covers(each.spec.configVersion))
    .map(numberOf);
  if (release.length === 0) return;
  await followRelease(session, Math.min(...release)).catch((error) => {
    if (hasCode(error, 'FailedPrecondition'))
      console.error('The change is kept, and the next release will have it too.');
    throw error;
  });
}

async function set(words: string[], { envFile = [], fromFile = [] }: SetOptions, command: Command): Promise<void> {
  if (words.length + envFile.length + fromFile.length === 0)
    command.error('error: give NAME=VALUE, --env-file or --from-file');
  const split = (word: string, form: string): [string, string] => {
    const equals = word.indexOf('=');
    // The message leaves the argument out, since it may be a secret value without its name.
    return equals > 0 ? [word.slice(0, equals), word.slice(equals + 1)] : command.error(`error: expected ${form}`);
  };
  const variables = new Map<string, string>();
  for (const path of envFile) for (const entry of parseEnvFile(await read(path), path)) variables.set(...entry);
  for (const [name, value] of variables) {
    const other = [...value.matchAll(/\$\{?(\w+)/g)].find(([, each = '']) => variables.has(each))?.[1];
    if (other) console.error(`warning: ${name} refers to ${other}, and is set as it is written: nothing is expanded`);
  }
  for (const [name, path] of fromFile.map((word) => split(word, 'NAME=FILE'))) {
    const bytes = await read(path);
    if (!isUtf8(bytes)) invalid(`${path} is not UTF-8 text; encode it, as with base64`);
    variables.set(name, bytes.toString());
  }
  for (const word of words) variables.set(...split(word, 'NAME=VALUE'));
  await withApp(command, (session) => changeConfig(session, variables, []));
}

function get(name: string | undefined, _options: object, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const { client, target } = session;
    await fetchApp(session);
    const { data = {} } = (await client.get(kinds.Secret, appNames.config(target.app), target.namespace)) ?? {};
    const show = (text: string): void => console.log(process.stdout.isTTY ? escapeUnsafe(text) : text);
    if (name === undefined) {
      for (const each of Object.keys(data).sort()) show(formatEnvLine(each, Buffer.from(data[each] ?? []).toString()));
      return;
    }
    const value = own(data, name);
    if (value === undefined) throw new BerthError('NotFound', `${printable(name)} is not set`);
    show(Buffer.from(value).toString());
  });
}

export function register(program: Command): void {
  const config = program.command('config').description("Read and change an app's variables. A change makes a release.");
  addExamples(config, 'berth config set GREETING=Hi -a hello', 'berth config get -a hello');
  const getting = config.command('get', { isDefault: true }).description('Print one value, or all as a .env file.');
  addExamples(addAppOptions(getting.argument('[name]')), 'berth config get DATABASE_URL').action(get);
  const setting = config
    .command('set')
    .description('Set variables, and wait for the release.')
    .argument('[name=value...]')
    .option('--env-file <file>', 'a .env file; - is standard input', repeatedOption)
    .option('--from-file <name=file>', "a file's whole content as one value", repeatedOption);
  const examples = ['berth config set --env-file .env', 'berth config set --from-file SIGNING_KEY=key.pem'];
  addExamples(addAppOptions(setting), 'berth config set A=1 B=2', ...examples).action(set);
  const unsetting = config
    .command('unset')
    .description('Remove variables, and wait for the release.')
    .argument('<name...>');
  addExamples(addAppOptions(unsetting), 'berth config unset DEBUG').action((names: string[], _options, command) =>
    withApp(command, (session) => changeConfig(session, new Map(), names)),
  );
}

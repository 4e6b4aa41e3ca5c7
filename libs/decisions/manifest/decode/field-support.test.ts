import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { allKinds } from '../../../model/resources/kinds.ts';
import { unsupportedFields } from './field-support.ts';
import { unsafeToSkip } from './kind-support.ts';

const PAGE = fileURLToPath(new URL('../../../../docs/manifests.md', import.meta.url));
const MARKER =
  '<!-- The rest is generated: npx vitest run --project unit libs/decisions/manifest/decode/field-support --update -->\n';
const ACTIONS = { dropped: 'Dropped', warned: 'Warning', refused: 'Refused' };

const code = (names) => names.map((name) => `\`${name}\``).join(', ');
const isDropped = (schema, name) => unsupportedFields[schema.name]?.[name]?.action === 'dropped';
const written = (schema) =>
  schema.fields.filter(({ jsonName, message }) => !(jsonName === 'status' && message) && !isDropped(schema, jsonName));

/** Each message that a manifest can hold, with the first place it appears. */
const places = new Map(allKinds.map(({ schema, apiVersion }) => [schema, apiVersion]));
for (const [schema] of places) {
  for (const { message, jsonName } of written(schema)) {
    if (message?.typeName.startsWith('berth.') && !places.has(message))
      places.set(message, `${schema.name}.${jsonName}`);
  }
}

function honouredRows() {
  return [...places].map(
    ([schema, place]) => `| ${schema.name} | \`${place}\` | ${code(written(schema).map(({ jsonName }) => jsonName))} |`,
  );
}

function unsupportedRows() {
  return Object.entries(unsupportedFields).flatMap(([message, policies]) =>
    [...new Set(Object.values(policies))].map((policy) => {
      const names = Object.keys(policies).filter((name) => policies[name] === policy);
      const unless = policy.harmless === undefined ? '' : `, unless \`${policy.harmless}\``;
      const unsafe = policy.unsafe ? '; refused if [private](router.md#annotations)' : '';
      return `| ${message} | ${code(names)} | ${ACTIONS[policy.action]}${unless}${unsafe} | ${policy.reason} |`;
    }),
  );
}

test('a policy is only for a field that its message lacks, or that admission drops', () => {
  const schemas = new Map([...places.keys()].map((schema) => [schema.name, schema]));
  const stale = Object.entries(unsupportedFields).flatMap(([message, policies]) =>
    Object.keys(policies)
      .filter((name) => schemas.get(message)?.fields.some(({ jsonName }) => jsonName === name) ?? true)
      .map((name) => `${message}.${name}`),
  );
  expect(stale).toEqual(['NodeSpec.podCIDR']);
});

test('the manual lists every field', async () => {
  const [prose] = readFileSync(PAGE, 'utf8').split(MARKER);
  const tables = [
    `\n## Kinds that are unsafe to skip\n\n${code([...unsafeToSkip.keys()])}.`,
    '\n## Fields that are not honoured\n\n| In | Fields | Result | Why |\n|---|---|---|---|',
    ...unsupportedRows(),
    '\n## Fields that are honoured\n\n| In | API version, or where it first appears | Fields |\n|---|---|---|',
    ...honouredRows(),
  ];
  await expect(`${prose}${MARKER}${tables.join('\n')}\n`).toMatchFileSnapshot(PAGE);
});

import { readdirSync, readFileSync } from 'node:fs';
import { create, type Message, toJson } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fromBinary, toBinary } from '../../libs/basics/codec/codec.ts';
import { packagePath } from '../../libs/basics/process/package-path.ts';
import { admit } from '../../libs/decisions/kinds/admit.ts';
import { cronJob, pod } from '../../libs/decisions/manifest/manifest.fixture.ts';
import { admitAll, parseObjects, readText } from '../../libs/decisions/manifest/read.ts';
import { toManifest } from '../../libs/decisions/manifest/to-manifest.ts';
import { toYaml } from '../../libs/decisions/manifest/yaml/to-yaml.ts';
import { kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { decodeRequest } from '../../services/api/transport/json/messages.ts';
import { planCronJob } from '../../services/controller/workloads/jobs/cron-job-plan.ts';
import {
  damagedJson,
  damagedText,
  PATIENCE,
  readsOrRefuses,
  runs,
  stretch,
  stretchedText,
  withoutHanging,
} from './damage.ts';
import { oddMessages } from './odd-messages.ts';

function filesIn(folder: string, extension: string): string[] {
  const names = readdirSync(packagePath(folder)).filter((name) => name.endsWith(extension));
  return names.sort().map((name) => readFileSync(packagePath(`${folder}/${name}`), 'utf8'));
}

const inDocs = filesIn('docs', '.md').flatMap((page) => page.match(/(?<=^```yaml\n)[^`]*/gm) ?? []);
/** Every whole manifest that the examples and the docs show. */
const shown = [...filesIn('examples', '.yaml'), ...inDocs]
  .flatMap((text) => text.split(/^---\n/m))
  .flatMap((text) => readText(text, 'sample').manifests.map(({ object }) => ({ text, object })));
const texts = shown.map(({ text }) => text);

/** Mistakes are returned as problems, so nothing may be thrown at all. */
const read = (text: string) => admitAll(readText(text, 'm.yaml'));

test('any manifest is read, or its mistakes are listed', PATIENCE, () => {
  expect(new Set(shown.map(({ object }) => object.$typeName)).size).toBeGreaterThan(12);
  const damaged = fc.oneof(damagedText(texts), damagedJson(shown.map(({ object }) => toManifest(object))));
  fc.assert(
    fc.property(damaged, (text) => void read(text)),
    runs(120),
  );
});

test('a long manifest is no hang', PATIENCE, () => {
  for (const text of fc.sample(stretchedText(texts), runs(1))) withoutHanging(() => read(text));
});

function oddObjects(words?: string[]): fc.Arbitrary<Message> {
  return fc.oneof(...shown.map(({ object }) => oddMessages(kindOf(object).schema, [object], { words })));
}

test('any object from the API is admitted or refused, and one that is admitted can be shown', PATIENCE, () => {
  const holds = (odd: Message): void => {
    const { schema } = kindOf(odd);
    const object = fromBinary(schema, toBinary(schema, odd));
    const existing = shown.find((each) => each.object.$typeName === odd.$typeName)?.object;
    admit(object, existing);
    if (admit(object, undefined).problems.length === 0) toYaml(toManifest(object));
  };
  fc.assert(fc.property(oddObjects(), holds), runs(200));
});

test('a long value in any field is no hang', PATIENCE, () => {
  const words = [...' \n/.0a', 'a.', 'a-', 'a:', 'a/', '$('].flatMap((unit) => [
    `${stretch(unit)}!`,
    `/${stretch(unit)}\n`,
  ]);
  for (const object of fc.sample(oddObjects(words), runs(100))) withoutHanging(() => admit(object, undefined));
});

test('any JSON is a request or is refused', PATIENCE, async () => {
  const { schema } = kinds.Deployment;
  const samples = shown.flatMap(({ object }) => (kindOf(object).schema === schema ? [toJson(schema, object)] : []));
  const holds = (text: string) =>
    readsOrRefuses(async () =>
      decodeRequest(
        schema,
        await Promise.resolve(text)
          .then(JSON.parse)
          .catch(() => text),
      ),
    );
  await fc.assert(fc.asyncProperty(damagedJson(samples), holds), runs(100));
});

test('a schedule that is admitted can be followed', PATIENCE, () => {
  const [sample] = parseObjects(JSON.stringify(cronJob()));
  const field = (...values: string[]) => fc.constantFrom('*', '*', '?', '*/7', ...values);
  const fields = [
    field('0', '59'),
    field('2', '1-23/5'),
    field('29', '31', 'L', '15W', 'LW'),
    field('2', 'FEB-apr'),
    field('0', '7', '5L', '1#5', '+MON'),
  ];
  const composed = fc.tuple(...fields).map((words) => words.join(' '));
  const schedules = fc.oneof(composed, damagedText(['*/5 1-3 1,15 JAN mon', '@daily']));
  const holds = (schedule: string): void => {
    const object = fromBinary(kinds.CronJob.schema, toBinary(kinds.CronJob.schema, sample));
    Object.assign(object.spec ?? {}, { schedule });
    if (admit(object, undefined).problems.length > 0) return;
    expect(planCronJob(object, [], Date.UTC(2030, 0, 1)).nextDueEpochMs).toBeLessThan(Number.POSITIVE_INFINITY);
  };
  fc.assert(fc.property(schedules, holds), runs(40));
});

test.each([{ a: '\ud800' }, { '\udc00': 'a' }])('half of a surrogate pair is a mistake in %j', (nodeSelector) => {
  const { problems } = read(JSON.stringify(pod({ nodeSelector })));
  expect(problems).toMatchObject([{ message: expect.stringContaining('surrogate') }]);
});

test("a long annotation's name on an Ingress is no hang", () => {
  const metadata = { name: 'a', annotations: { [stretch('nginx').repeat(4)]: '' } };
  const ingress = create(kinds.Ingress.schema, { metadata, spec: {} });
  expect(withoutHanging(() => admit(ingress, undefined)).problems).not.toEqual([]);
});

test("a long field's name is no hang", () => {
  const text = JSON.stringify(pod({ [`${stretch('a')}.b`]: 1, containers: [] }));
  expect(withoutHanging(() => read(text)).problems).not.toEqual([]);
});

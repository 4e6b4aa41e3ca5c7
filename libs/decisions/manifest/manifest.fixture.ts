import { admit } from '../kinds/admit.ts';
import { formatProblem, inOrder } from './problems.ts';
import { admitAll, parseObjects, readText } from './read.ts';

const container = { name: 'main', command: ['serve'] };

export function pod(spec = {}, main = {}) {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: 'p' },
    spec: { containers: [{ ...container, ...main }], ...spec },
  };
}

export function workload(kind, spec = {}, podSpec = {}) {
  const template = { metadata: { labels: { app: 'web' } }, spec: pod(podSpec).spec };
  const selector = { matchLabels: { app: 'web' } };
  return { apiVersion: 'apps/v1', kind, metadata: { name: 'web' }, spec: { selector, template, ...spec } };
}

export function job(spec = {}, podSpec = {}) {
  const template = { spec: pod({ restartPolicy: 'Never', ...podSpec }).spec };
  return { apiVersion: 'batch/v1', kind: 'Job', metadata: { name: 'j' }, spec: { template, ...spec } };
}

export function cronJob(spec = {}) {
  return { ...job(), kind: 'CronJob', spec: { schedule: '*/5 * * * *', jobTemplate: { spec: job().spec }, ...spec } };
}

export function object(apiVersion, kind, fields = {}) {
  return { apiVersion, kind, metadata: { name: 'o' }, ...fields };
}

export function service(spec = {}) {
  return object('v1', 'Service', { spec: { selector: { app: 'web' }, ports: [{ port: 80 }], ...spec } });
}

export function admitted(manifest) {
  return parseObjects(JSON.stringify(manifest))[0];
}

/** What admission says of a manifest that would replace `before`, as "field: message". */
export function problemsOf(manifest, before?) {
  const { manifests, problems: ofReading } = readText(JSON.stringify(manifest), 'm.json');
  const { problems } = admit(manifests[0].object, before && admitted(before));
  return [...ofReading, ...problems].map(
    ({ field, message, warning }) => `${warning ? 'warning: ' : ''}${field}: ${message}`,
  );
}

/** What a user would be told about a file. */
export function problemsIn(content, options?) {
  const { problems } = admitAll(readText(content, 'm.yaml', options));
  return inOrder(problems).map((problem) => `${problem.warning ? 'warning: ' : ''}${formatProblem(problem)}`);
}

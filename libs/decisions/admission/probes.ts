import type { Container, ExecAction, HttpGetAction, Probe } from '../../../gen/berth/v1/container_pb.ts';
import { quote, suggestion } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { checkName, nameForms } from './names.ts';
import { checkChoice, checkNoNul, checkOneOf, checkPort, checkRange } from './values.ts';

export const PROBES = ['startupProbe', 'readinessProbe', 'livenessProbe'] as const;

function checkOwnPort(port: string, field: Field, container: Container): void {
  const names = container.ports.map(({ name }) => name);
  if (/^-?\d*$/.test(port)) checkPort(Number(port), field);
  else if (!names.includes(port)) {
    field.refuse(`the container has no port named ${quote(port)}${suggestion(port, names)}`);
  }
}

function admitActions(
  { exec, httpGet }: { exec?: ExecAction; httpGet?: HttpGetAction },
  field: Field,
  container: Container,
): void {
  if (exec?.command.length === 0) field.at('exec').at('command').refuseMissing('is required');
  if (exec) field.at('exec').each('command', exec.command, checkNoNul);
  if (httpGet === undefined) return;
  const request = field.at('httpGet');
  httpGet.path ||= '/';
  httpGet.scheme ||= 'HTTP';
  checkChoice(httpGet.scheme, request.at('scheme'), ['HTTP', 'HTTPS']);
  checkOwnPort(httpGet.port, request.at('port'), container);
  if (/\p{Cc}/u.test(httpGet.path)) request.at('path').refuse('must not contain control characters');
  request.each('httpHeaders', httpGet.httpHeaders, ({ name, value }, item) => {
    checkName(name, item.at('name'), nameForms.header);
    if (/[^\t -~]/.test(value)) item.at('value').refuse('must be printable ASCII on one line');
  });
}

/** A probe's command is expanded from literal values only. */
function checkReferences(word: string, field: Field, { env }: Container): void {
  if (!word.includes('$(')) return;
  const unescaped = word.replaceAll('$$', '');
  const empty = env.find(({ name, valueFrom }) => valueFrom && unescaped.includes(`$(${name})`))?.name;
  if (empty) field.warn(`$(${empty}) is empty in a probe, as in Kubernetes; have a shell read $${empty} instead`);
}

function admitProbe(probe: Probe, field: Field, container: Container): void {
  probe.timeoutSeconds ||= 1;
  probe.periodSeconds ||= 10;
  probe.successThreshold ||= 1;
  probe.failureThreshold ||= 3;
  checkOneOf(probe, field, ['exec', 'httpGet', 'tcpSocket', 'grpc']);
  admitActions(probe, field, container);
  field.at('exec').each('command', probe.exec?.command ?? [], (word, item) => checkReferences(word, item, container));
  if (probe.tcpSocket) checkOwnPort(probe.tcpSocket.port, field.at('tcpSocket').at('port'), container);
  if (probe.grpc) checkPort(probe.grpc.port, field.at('grpc').at('port'));
  checkRange(probe.initialDelaySeconds, field.at('initialDelaySeconds'), 0);
  for (const name of ['timeoutSeconds', 'periodSeconds', 'successThreshold', 'failureThreshold'] as const) {
    checkRange(probe[name], field.at(name), 1);
  }
  const grace = field.at('terminationGracePeriodSeconds');
  checkRange(probe.terminationGracePeriodSeconds, grace, 1);
  if (probe !== container.readinessProbe) {
    if (probe.successThreshold > 1) field.at('successThreshold').refuse('must be 1, except in a readiness probe');
  } else if (probe.terminationGracePeriodSeconds !== undefined) grace.refuse('has no meaning in a readiness probe');
}

export function admitProbesAndHooks(container: Container, field: Field): void {
  for (const name of PROBES) {
    const probe = container[name];
    if (probe) admitProbe(probe, field.at(name), container);
  }
  for (const name of ['postStart', 'preStop'] as const) {
    const handler = container.lifecycle?.[name];
    if (handler === undefined) continue;
    const hook = field.at('lifecycle').at(name);
    checkOneOf(handler, hook, ['exec', 'httpGet', 'sleep']);
    admitActions(handler, hook, container);
    checkRange(handler.sleep?.seconds, hook.at('sleep').at('seconds'), 0);
  }
}

import { isIP } from 'node:net';
import type { Container, ExecAction, HttpGetAction, Probe } from '../../../gen/berth/v1/container_pb.ts';
import { quote, suggestion } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { checkName, nameForms } from './names.ts';
import { checkChoice, checkNoNul, checkOneOf, checkPort, checkRange } from './values.ts';

export const PROBES = ['startupProbe', 'readinessProbe', 'livenessProbe'] as const;
export const HOOKS = ['postStart', 'preStop'] as const;

/** Linux's, as Kubernetes names them, without "SIG" and the real-time ones. */
const SIGNALS = `ABRT ALRM BUS CHLD CLD CONT FPE HUP ILL INT IO IOT KILL PIPE POLL PROF PWR QUIT SEGV STKFLT STOP SYS
  TERM TRAP TSTP TTIN TTOU URG USR1 USR2 VTALRM WINCH XCPU XFSZ`.split(/\s+/);
const REAL_TIME_SIGNAL = /^SIGRT(MIN(\+([1-9]|1[0-5]))?|MAX(-([1-9]|1[0-4]))?)$/;

function checkStopSignal(signal: string, field: Field): void {
  if (signal === '' || SIGNALS.some((name) => signal === `SIG${name}`) || REAL_TIME_SIGNAL.test(signal)) return;
  field.refuse(`${quote(signal)} is not a signal's name, such as SIGQUIT`);
}

function checkHost(host: string, field: Field): void {
  if (host !== '' && !isIP(host)) checkName(host.toLowerCase().replace(/(?<=.)\.$/, ''), field, nameForms.subdomain);
}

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
  checkHost(httpGet.host, request.at('host'));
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
  if (probe.tcpSocket) checkHost(probe.tcpSocket.host, field.at('tcpSocket').at('host'));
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
  checkStopSignal(container.lifecycle?.stopSignal ?? '', field.at('lifecycle').at('stopSignal'));
  for (const name of HOOKS) {
    const handler = container.lifecycle?.[name];
    if (handler === undefined) continue;
    const hook = field.at('lifecycle').at(name);
    checkOneOf(handler, hook, ['exec', 'httpGet', 'sleep']);
    admitActions(handler, hook, container);
    checkRange(handler.sleep?.seconds, hook.at('sleep').at('seconds'), 0);
  }
}

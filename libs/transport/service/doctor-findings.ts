import { X509Certificate } from 'node:crypto';
import type { Finding } from '../../../gen/berth/v1/diagnosis_service_pb.ts';
import { packageVersion } from '../../basics/process/version.ts';
import { mayMix } from './version-skew.ts';

const DAY_MS = 86_400_000;
const NAMED_MAX = 5;
export const CLOCK_SKEW_MAX_MS = 30_000;

export type DoctorFinding = Omit<Finding, '$typeName' | '$unknown'>;

/** Constructors for one check's findings. Only a failure fails `berth doctor`. */
export function findingsOf(check: string) {
  const make =
    (status: string) =>
    (message: string, fix = ''): DoctorFinding => ({ check, status, message, fix });
  return { ok: make('ok'), note: make('note'), warning: make('warning'), failure: make('failure') };
}

/** "a, b, c and 7 more". */
export function someOf(names: readonly string[]): string {
  const rest = names.length - NAMED_MAX;
  return names.slice(0, NAMED_MAX).join(', ') + (rest > 0 ? ` and ${rest} more` : '');
}

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;

export function describeSkew(aheadMs: number): string {
  return `${Math.round(Math.abs(aheadMs) / 1000)} s ${aheadMs > 0 ? 'ahead' : 'behind'}`;
}

/** A version that differs from this process's is a warning. One that is too far from it to work with is a failure. */
export function versionFindings(
  check: string,
  own: string,
  others: readonly (readonly [name: string, version: string])[],
): DoctorFinding[] {
  const { warning, failure } = findingsOf(check);
  const version = packageVersion();
  const differing = others.filter(([, other]) => other !== version);
  if (differing.length === 0) return [];
  const unfit = differing.filter(([, other]) => !mayMix(version, other));
  const named = (unfit.length > 0 ? unfit : differing).map(([name, other]) => `${name} runs ${other}`);
  const message = `${own} runs ${version}, but ${someOf(named)}`;
  if (unfit.length > 0) return [failure(message, 'upgrade the older, one minor version at a time')];
  return [warning(message, 'upgrade the older')];
}

/** Reports nothing while a certificate has two weeks or a fifth of its life left, as one renewed on time has. */
export function certificateFindings(
  what: string,
  pem: string | Uint8Array,
  fix: string,
  nowMs = Date.now(),
): DoctorFinding[] {
  const { warning, failure } = findingsOf('certificates');
  let certificate: X509Certificate;
  try {
    certificate = new X509Certificate(pem);
  } catch {
    return [failure(`${what} is not a certificate in PEM form`, fix)];
  }
  const [fromMs, toMs] = [Date.parse(certificate.validFrom), Date.parse(certificate.validTo)];
  const date = new Date(toMs).toISOString();
  if (toMs <= nowMs) return [failure(`${what} expired at ${date}`, fix)];
  return toMs - nowMs < Math.min(14 * DAY_MS, (toMs - fromMs) / 5) ? [warning(`${what} expires at ${date}`, fix)] : [];
}

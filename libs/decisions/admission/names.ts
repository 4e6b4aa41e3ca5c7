import type { LabelSelector, ObjectMeta, SelectorRequirement } from '../../../gen/berth/v1/meta_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { limits } from '../../model/resources/limits.ts';
import type { Labels } from '../../model/resources/selectors.ts';
import { checkChoice, checkQuantity } from './values.ts';

export interface NameForm {
  readonly pattern: RegExp;
  readonly maxLength: number;
  readonly advice: string;
}

const subdomain: NameForm = {
  pattern: /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/,
  maxLength: 253,
  advice: 'lower-case letters, digits, "-" and ".", with a letter or digit at each end',
};

export const nameForms = {
  subdomain,
  /** Short enough to take the suffix of each pod's name. */
  podOwner: { ...subdomain, maxLength: 230 },
  job: { ...subdomain, maxLength: 63 },
  cronJob: { ...subdomain, maxLength: 52 },
  label: {
    pattern: /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/,
    maxLength: 63,
    advice: 'lower-case letters, digits and "-", with a letter or digit at each end',
  },
  /** Of an app or an add-on. Short enough for the names of its Jobs. */
  app: {
    pattern: /^[a-z0-9]+(-[a-z0-9]+)*$/,
    maxLength: 40,
    advice: 'lower-case letters and digits, with single "-" between them',
  },
  port: {
    pattern: /^(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*$/,
    maxLength: 15,
    advice: 'lower-case letters, digits and single "-" between them, with at least one letter',
  },
  /** A key of a ConfigMap or Secret, which may become a file's name. */
  dataKey: {
    pattern: /^(?!\.$|\.\.)[-\w.]+$/,
    maxLength: 253,
    advice: 'letters, digits, "-", "_" and ".", and do not start with ".."',
  },
  variable: { pattern: /^[ -<>-~]+$/, maxLength: 1024, advice: 'printable ASCII without "="' },
  header: { pattern: /^[-\w]+$/, maxLength: 256, advice: 'letters, digits, "-" and "_"' },
} satisfies Record<string, NameForm>;

const labelWord: NameForm = {
  pattern: /^[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$/,
  maxLength: 63,
  advice: 'letters, digits, "-", "_" and ".", with a letter or digit at each end',
};

export const SET_OPERATORS = ['In', 'NotIn', 'Exists', 'DoesNotExist'];

export function checkName(name: string, field: Field, { pattern, maxLength, advice }: NameForm): void {
  if (name === '') field.refuseMissing('is required');
  else if (name.length > maxLength) field.refuse(`${quote(name)} is longer than ${maxLength} characters`);
  else if (!pattern.test(name)) field.refuse(`${quote(name)} is not valid; use ${advice}`);
}

export function checkOptionalName(name: string, field: Field, form: NameForm): void {
  if (name !== '') checkName(name, field, form);
}

/** A word, perhaps after a domain and a slash: "app.kubernetes.io/name". */
export function checkLabelKey(key: string, field: Field): void {
  const slash = key.indexOf('/');
  if (slash === 0 || (slash > 0 && slash === key.length - 1)) {
    field.refuse(`${quote(key)} needs a domain before its "/" and a name after it`);
    return;
  }
  if (slash > 0) checkName(key.slice(0, slash), field, subdomain);
  checkName(key.slice(slash + 1), field, labelWord);
}

export function checkLabelValue(value: string, field: Field): void {
  checkOptionalName(value, field, labelWord);
}

export function checkLabels(labels: Labels, field: Field): void {
  for (const [key, value] of Object.entries(labels)) {
    checkLabelKey(key, field.item(key));
    checkLabelValue(value, field.item(key));
  }
}

export function checkLabelsAndAnnotations({ labels, annotations }: ObjectMeta, field: Field): void {
  checkLabels(labels, field.at('labels'));
  let bytes = 0;
  for (const [key, value] of Object.entries(annotations)) {
    checkLabelKey(key.toLowerCase(), field.at('annotations').item(key));
    bytes += key.length + Buffer.byteLength(value);
  }
  if (bytes > limits.annotationBytes) {
    field.at('annotations').refuse(`hold ${bytes} bytes; the limit is ${limits.annotationBytes}`);
  }
}

export function checkRequirement(requirement: SelectorRequirement, field: Field, operators: readonly string[]): void {
  const { key, operator, values } = requirement;
  checkLabelKey(key, field.at('key'));
  if (!checkChoice(operator, field.at('operator'), operators)) return;
  if (operator === 'In' || operator === 'NotIn') {
    if (values.length === 0) field.at('values').refuse(`${operator} needs at least one value`);
  } else if (operator === 'Gt' || operator === 'Lt') {
    if (!/^[+-]?\d{1,18}$/.test(values.join())) field.at('values').refuse(`${operator} needs one whole number`);
  } else if (values.length > 0) field.at('values').refuse(`${operator} takes no values`);
}

export function checkSelector(selector: LabelSelector | undefined, field: Field): void {
  if (selector === undefined) return;
  checkLabels(selector.matchLabels, field.at('matchLabels'));
  field.each('matchExpressions', selector.matchExpressions, (requirement, item) => {
    checkRequirement(requirement, item, SET_OPERATORS);
    item.each('values', requirement.values, checkLabelValue);
  });
}

export function checkResourceList(list: Readonly<Record<string, string>>, field: Field): Map<string, number> {
  const amounts = new Map<string, number>();
  for (const [resource, text] of Object.entries(list)) {
    checkLabelKey(resource, field.item(resource));
    const amount = checkQuantity(resource, text, field.item(resource));
    if (amount !== undefined) amounts.set(resource, amount);
  }
  return amounts;
}

import type {
  Container,
  EnvVarSource,
  ObjectFieldSelector,
  ResourceFieldSelector,
} from '../../../gen/berth/v1/container_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { checkLabelKey, checkName, checkOptionalName, nameForms } from './names.ts';
import { checkChoice, checkNoNul, checkOneOf, checkQuantity } from './values.ts';

const IDENTITY_PATHS = ['metadata.name', 'metadata.namespace', 'metadata.uid'];
const FIELD_PATHS = {
  variable: [
    ...IDENTITY_PATHS,
    'spec.nodeName',
    'spec.serviceAccountName',
    'status.hostIP',
    'status.hostIPs',
    'status.podIP',
    'status.podIPs',
  ],
  file: [...IDENTITY_PATHS, 'metadata.labels', 'metadata.annotations'],
};
const RESOURCE_PATHS = ['limits', 'requests'].flatMap((side) =>
  ['cpu', 'memory', 'ephemeral-storage'].map((resource) => `${side}.${resource}`),
);

/** The two ways in which a variable or a file can show a fact about its own pod. */
export function admitDownwardSource(
  { fieldRef, resourceFieldRef }: { fieldRef?: ObjectFieldSelector; resourceFieldRef?: ResourceFieldSelector },
  field: Field,
  use: keyof typeof FIELD_PATHS,
): void {
  if (fieldRef) {
    fieldRef.apiVersion ||= 'v1';
    const path = field.at('fieldRef').at('fieldPath');
    const key = /^metadata\.(?:labels|annotations)\['(.*)'\]$/.exec(fieldRef.fieldPath)?.[1];
    if (key === undefined) checkChoice(fieldRef.fieldPath, path, FIELD_PATHS[use]);
    else checkLabelKey(key.toLowerCase(), path);
  }
  if (resourceFieldRef) {
    const reference = field.at('resourceFieldRef');
    checkChoice(resourceFieldRef.resource, reference.at('resource'), RESOURCE_PATHS);
    if (use === 'file') checkName(resourceFieldRef.containerName, reference.at('containerName'), nameForms.label);
    // Kubernetes prints an unset divisor as "0".
    const { divisor } = resourceFieldRef;
    if (divisor !== '' && checkQuantity('', divisor, reference.at('divisor')) === 0) resourceFieldRef.divisor = '';
  }
}

function admitSource(source: EnvVarSource, field: Field): void {
  checkOneOf(source, field, ['configMapKeyRef', 'secretKeyRef', 'fieldRef', 'resourceFieldRef']);
  for (const name of ['configMapKeyRef', 'secretKeyRef'] as const) {
    const reference = source[name];
    if (reference === undefined) continue;
    checkName(reference.name, field.at(name).at('name'), nameForms.subdomain);
    checkName(reference.key, field.at(name).at('key'), nameForms.dataKey);
  }
  admitDownwardSource(source, field, 'variable');
}

export function admitEnvironment({ env, envFrom }: Container, field: Field): void {
  field.each('env', env, ({ name, value, valueFrom }, item) => {
    checkName(name, item.at('name'), nameForms.variable);
    checkNoNul(value, item.at('value'));
    if (valueFrom && value !== '') item.refuse('has value and valueFrom, but may have only one');
    if (valueFrom) admitSource(valueFrom, item.at('valueFrom'));
  });
  field.each('envFrom', envFrom, (source, item) => {
    checkOptionalName(source.prefix, item.at('prefix'), nameForms.variable);
    checkOneOf(source, item, ['configMapRef', 'secretRef']);
    for (const name of ['configMapRef', 'secretRef'] as const) {
      const reference = source[name];
      if (reference) checkName(reference.name, item.at(name).at('name'), nameForms.subdomain);
    }
  });
}

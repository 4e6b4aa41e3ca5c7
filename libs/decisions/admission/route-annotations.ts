import type { Ingress, Service } from '../../../gen/berth/v1/network_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { restrictionsOf } from '../../model/routes/annotations.ts';

/** Refuses the annotations that ask for a restriction which Berth would not enforce, and returns their names. */
export function refuseRestrictions(object: Ingress | Service, root: Field): string[] {
  return restrictionsOf(object).map(({ annotation, harm }) => {
    const message = `is not supported: ${harm}; remove it if that is what you want`;
    root.at('metadata.annotations').item(annotation).refuse(message);
    return annotation;
  });
}

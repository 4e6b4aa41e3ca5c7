import { type DescField, type DescMessage, equals, type Message } from '@bufbuild/protobuf';
import { reflect } from '@bufbuild/protobuf/reflect';

/** Whether two messages differ in one of their fields. */
export function differsIn(field: DescField, left: Message, right: Message): boolean {
  const { parent } = field;
  function alone(message: Message): Message {
    const [whole, part] = [reflect(parent, message), reflect(parent)];
    if (whole.isSet(field)) part.set(field, whole.get(field));
    return part.message;
  }
  return !equals(parent, alone(left), alone(right));
}

/** The JSON names of the fields in which two messages differ. */
export function changedFields(schema: DescMessage, left: Message, right: Message): string[] {
  return schema.fields.filter((field) => differsIn(field, left, right)).map(({ jsonName }) => jsonName);
}

// What the bundle calls in place of protobuf's `fileDesc`. See decoded-descriptors.js.
import { create, createFileRegistry } from '@bufbuild/protobuf';
import { nestedTypes } from '@bufbuild/protobuf/reflect';
import { file_google_protobuf_descriptor } from '@bufbuild/protobuf/wkt';

/** A descriptor's prototype holds the defaults of the fields that it does not set. */
const prototypes = new Map(
  [...nestedTypes(file_google_protobuf_descriptor)]
    .filter(({ kind }) => kind === 'message')
    .map((schema) => [schema.typeName, Object.getPrototypeOf(create(schema))]),
);

function restore(value) {
  if (Array.isArray(value)) {
    value.forEach(restore);
  } else if (value.$typeName) {
    Object.values(value).forEach(restore);
    Object.setPrototypeOf(value, prototypes.get(value.$typeName));
  } else if (value.data) {
    // An option that Berth defines, which stays encoded.
    value.data = Uint8Array.from(value.data);
  }
}

export function restoreFile(json, imports = []) {
  const proto = JSON.parse(json);
  restore(proto);
  return createFileRegistry(proto, (name) => imports.find((file) => file.proto.name === name)).getFile(proto.name);
}

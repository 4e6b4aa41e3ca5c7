import { type DescFile, toBinary } from '@bufbuild/protobuf';
import { FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt';
import { expect, test } from 'vitest';
import { jsonOf } from './decoded-descriptors.js';
import { restoreFile } from './restore-file.js';

const encoded = ({ proto }: DescFile) => Buffer.from(toBinary(FileDescriptorProtoSchema, proto)).toString('base64');

test('every .proto file is restored as it was generated, with its options and defaults', () => {
  const modules = Object.values(import.meta.glob('../gen/**/*_pb.ts', { eager: true }));
  const files: DescFile[] = modules.flatMap(Object.values).filter(({ kind }) => kind === 'file');
  expect(files.map(({ name }) => name)).toContain('berth/v1/resource');
  const fieldsOf = ({ messages }: DescFile) =>
    messages.flatMap(({ fields }) => fields.map((each) => [each.jsonName, each.presence, each.proto.typeName].join()));
  for (const file of files) {
    const restored = restoreFile(jsonOf(file.proto), file.dependencies);
    expect(encoded(restored), file.name).toBe(encoded(file));
    expect(fieldsOf(restored), file.name).toEqual(fieldsOf(file));
  }
});

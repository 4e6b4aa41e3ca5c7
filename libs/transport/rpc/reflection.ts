import { type DescFile, type DescService, toBinary } from '@bufbuild/protobuf';
import { FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt';
import type { Server } from '@grpc/grpc-js';
import { ReflectionService } from '@grpc/reflection';

export function addReflection(server: Server, services: readonly DescService[]): void {
  const files = new Set<DescFile>(services.map((service) => service.file));
  for (const file of files) for (const dependency of file.dependencies) files.add(dependency);
  const fileDescriptorProtos = [...files].map((file) => Buffer.from(toBinary(FileDescriptorProtoSchema, file.proto)));
  // The library expects proto-loader's output, of which it reads only the descriptors.
  const definitions = { berth: { format: 'Protocol Buffer 3 DescriptorProto', type: {}, fileDescriptorProtos } };
  const options = { services: services.map((service) => service.typeName) };
  new ReflectionService(definitions as never, options).addToServer(server);
}

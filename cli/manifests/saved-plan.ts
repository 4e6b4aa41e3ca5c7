import { readFile, stat } from 'node:fs/promises';
import { fromJson, type JsonValue, toJson } from '@bufbuild/protobuf';
import { type Resource, ResourceSchema } from '../../gen/berth/v1/resource_pb.ts';
import { BerthError, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import { writeOutput } from '../output/file.ts';

const FORMAT = 'berth/plan/v1';
const FILE_MAX_BYTES = 256 * 1024 * 1024;

interface SavedPlan {
  readonly resources: Resource[];
  readonly fingerprint: string;
}

/** The file is readable only by its owner, since it holds the manifests' Secrets. */
export async function savePlan(path: string, { resources, fingerprint }: SavedPlan): Promise<void> {
  const json = { format: FORMAT, fingerprint, resources: resources.map((each) => toJson(ResourceSchema, each)) };
  await writeOutput(path, `${JSON.stringify(json, null, 2)}\n`);
}

export async function loadPlan(path: string): Promise<SavedPlan> {
  const refusal = (message: string, cause?: unknown): BerthError =>
    new BerthError('InvalidArgument', printable(message), { cause });
  let text: string;
  try {
    if ((await stat(path)).size > FILE_MAX_BYTES) throw new Error('it is larger than 256 MiB');
    text = await readFile(path, 'utf8');
  } catch (cause) {
    throw refusal(`cannot read ${path}: ${messageOf(cause)}`, cause);
  }
  try {
    const { format, fingerprint, resources } = JSON.parse(text.replace(/^\uFEFF/, ''));
    if (format !== FORMAT || typeof fingerprint !== 'string') throw new Error('another format');
    return { fingerprint, resources: resources.map((each: JsonValue) => fromJson(ResourceSchema, each)) };
  } catch (cause) {
    // The parser's own message may quote the file, and so a Secret.
    const advice = 'make one with "berth plan -f FILE --save PLAN"';
    throw refusal(`${path} is not a plan that this version saved; ${advice}`, cause);
  }
}

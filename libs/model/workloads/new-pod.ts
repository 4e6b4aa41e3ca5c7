import { randomInt, randomUUID } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { type StoredPod, StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { metaOf, newMetadata, ownerReferenceTo } from '../resources/metadata.ts';
import { COMPLETION_INDEX_ANNOTATION, templateHash, templateName } from './template.ts';
import type { Workload } from './workload.ts';

/** No vowels, so that no suffix spells a word. */
const SUFFIX_LETTERS = 'bcdfghjklmnpqrstvwxz2456789';
const SUFFIX_LENGTH = 5;
const SUFFIX_COUNT = SUFFIX_LETTERS.length ** SUFFIX_LENGTH;
/** A pod's name is also its host name. */
const NAME_MAX_LENGTH = 63;

/** What sets one pod of a workload apart from the others. */
export interface PodSlot {
  /** A StatefulSet's ordinal, or an Indexed Job's index. */
  readonly index?: number;
  readonly requiredNode?: string;
  readonly requiredUntil?: string;
  /** The uid of a pod that is still stored, and that placement rules should not count against this one. */
  readonly replaces?: string;
  /** The number, below SUFFIX_COUNT, that ends the name. Random unless given. */
  readonly suffix?: number;
}

function suffixText(suffix: number): string {
  let text = '';
  for (let rest = suffix; text.length < SUFFIX_LENGTH; rest = Math.floor(rest / SUFFIX_LETTERS.length)) {
    text = SUFFIX_LETTERS[rest % SUFFIX_LETTERS.length] + text;
  }
  return text;
}

export function podName(workload: Workload, hash: string, { index, suffix }: PodSlot): string {
  const { name } = metaOf(workload);
  if (workload.$typeName === 'berth.v1.StatefulSet') return `${name}-${index}`;
  const middle = workload.$typeName === 'berth.v1.Deployment' ? hash : index;
  const tail = `${middle === undefined ? '' : `-${middle}`}-${suffixText(suffix ?? randomInt(SUFFIX_COUNT))}`;
  return name.slice(0, NAME_MAX_LENGTH - tail.length).replace(/\.$/, '') + tail;
}

/** The ordinal in the name of a StatefulSet's pod. */
export function ordinalOf(name: string): number {
  return Number(name.slice(name.lastIndexOf('-') + 1));
}

function indexMetadata(workload: Workload, name: string, index: number): object {
  if (workload.$typeName === 'berth.v1.StatefulSet') {
    return { labels: { 'statefulset.kubernetes.io/pod-name': name, 'apps.kubernetes.io/pod-index': String(index) } };
  }
  const indexed = { [COMPLETION_INDEX_ANNOTATION]: String(index) };
  return { labels: indexed, annotations: indexed };
}

/** Returns a function that makes pods of one revision of a workload. What they share is worked out once. */
export function podMaker(workload: Workload, hash: string = templateHash(workload)): (slot: PodSlot) => StoredPod {
  const shared = newMetadata({ namespace: metaOf(workload).namespace, ownerReferences: [ownerReferenceTo(workload)] });
  const blank = create(StoredPodSchema, { template: templateName(workload, hash) });
  return (slot) => {
    const { index, requiredNode = '', requiredUntil = '', replaces = '' } = slot;
    const name = podName(workload, hash, slot);
    const indexed = index === undefined ? undefined : indexMetadata(workload, name, index);
    const metadata = { ...shared, ...indexed, name, uid: randomUUID() };
    return { ...blank, metadata, requiredNode, requiredUntil, replaces };
  };
}

import type { Event } from '../../../gen/berth/v1/cluster_pb.ts';
import { type AnyObject, kindOf } from './kinds.ts';
import { metaOf } from './metadata.ts';

/** False for an event about another object that once had the same name. */
export function isAbout({ involvedObject: involved }: Event, object: AnyObject): boolean {
  const { name, uid } = metaOf(object);
  return involved?.name === name && involved.kind === kindOf(object).name && (involved.uid || uid) === uid;
}

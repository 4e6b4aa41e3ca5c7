// The replica's end of a link to its primary.
import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  ReplicaQuery_Kind as Kind,
  type ReplicaOfSchema,
  type VolumeAnswer,
} from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { codeOfFailure } from '../../../../libs/basics/errors/failure.ts';
import type { DiskContext } from '../context.ts';
import { PeerError, type PeerLink } from '../transfer/network/link.ts';
import type { OpenLink } from '../transfer/network/peers.ts';
import { receiveChanges } from '../transfer/pass.ts';
import { SENT_SPANS_MAX } from './change-log.ts';
import { bootClockMs } from './clock.ts';
import type { CapturedChanges } from './draft.ts';

export const PURPOSE = 'replicas';

type Identity = MessageInitShape<typeof ReplicaOfSchema>;

export interface Answers<Answer> {
  /** In the order of the replicas. */
  readonly answers: (Answer | PeerError)[];
  /** On this node's boot clock: a time no later than the instant that the answers are true of. */
  readonly atMs: number;
}

export async function withLink<Result>(
  { peers }: DiskContext,
  { primary, signal }: { primary: string; signal: AbortSignal },
  work: (opened: OpenLink) => Promise<Result>,
): Promise<Result> {
  const opened = await peers.connect(primary, PURPOSE, signal);
  return work(opened).finally(() => opened.link.stream.destroy());
}

async function query(link: PeerLink, kind: Kind, replicas: Identity[]): Promise<Answers<VolumeAnswer>> {
  const sentAtMs = bootClockMs();
  await link.send({ case: 'query', value: { kind, replicas } });
  const { volumes, capturedAfterMs } = (await link.receive('answer')).value;
  if (volumes.length !== replicas.length || !Number.isFinite(capturedAfterMs))
    throw new PeerError('DataLoss', 'the primary answered another question');
  const answers = volumes.map((each) =>
    each.failure ? new PeerError(codeOfFailure(each.failure), each.failure.message) : each,
  );
  return { answers, atMs: Math.min(bootClockMs(), sentAtMs + capturedAfterMs) };
}

/** Whether each volume is still as its replica has it. */
export const poll = (link: PeerLink, replicas: Identity[]): Promise<Answers<VolumeAnswer>> =>
  query(link, Kind.UNSPECIFIED, replicas);

/** Whether all that has been read since the primary gave these versions is of those versions. */
export async function confirm(link: PeerLink, replicas: Identity[]): Promise<boolean> {
  const { answers } = await query(link, Kind.CONFIRM, replicas);
  for (const answer of answers) if (answer instanceof PeerError) throw answer;
  return answers.every((answer) => 'isSame' in answer && answer.isSame);
}

export async function askForChanges(
  link: PeerLink,
  replicas: Identity[],
  { isFresh }: { isFresh: boolean },
): Promise<Answers<CapturedChanges>> {
  const queried = await query(link, isFresh ? Kind.FRESH_CAPTURE : Kind.CAPTURE, replicas);
  const answers: (CapturedChanges | PeerError)[] = [];
  for (const answer of queried.answers) {
    if (answer instanceof PeerError) answers.push(answer);
    else {
      const { version, bytes, spans, unknown } = await receiveChanges(link, SENT_SPANS_MAX);
      const kind = unknown ? 'unknown' : answer.isCoarse ? 'coarse' : 'exact';
      answers.push({ version, bytes, spans, kind, volumeBytes: answer.volumeBytes });
    }
  }
  return { answers, atMs: queried.atMs };
}

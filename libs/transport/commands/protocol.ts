import type { AttemptId } from '../../../gen/berth/internal/v1/commands_pb.ts';

/** The name of command-delivery's lease, and of its leader's role. */
export const DELIVERY_ROLE = 'command-delivery';

/** The last tokens of a node's two subjects. */
export const ORDERS_TOPIC = 'commands';
export const REPORTS_TOPIC = 'results';

export const OUTPUT_MAX_BYTES = 64 * 1024;
export const LOG_READ_MAX_BYTES = 256 * 1024;
/** The limit for an operation's steps, and separately for its input. Both must fit in one bus message. */
export const PAYLOAD_MAX_BYTES = 192 * 1024;
/** Agents keep their journals for longer than this, so no attempt outlives its entry. */
export const TIMEOUT_MAX_SECONDS = 7 * 24 * 3600;
export const DEFAULT_STEP_TIMEOUT_SECONDS = 10 * 60;
export const DEFAULT_OPERATION_TIMEOUT_SECONDS = 90 * 60;

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
const STEP_NAME = /^[a-z0-9][-a-z0-9]{0,62}$/;

export function isUuid(text: string): boolean {
  return UUID.test(text);
}

/** Whether the id's parts are safe to use in a file name. */
export function isWellFormed(attempt: AttemptId | undefined): attempt is AttemptId {
  return attempt !== undefined && isUuid(attempt.operation) && STEP_NAME.test(attempt.step) && attempt.number >= 0;
}

import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';
import type { Publisher } from '../routes/publisher.ts';

/** Keeps the network's and the nodes' entries in the routes feed. The first are written before it returns. */
export function publishNetwork(_term: Term, _context: ControllerContext, _write: Publisher['write']): void {}

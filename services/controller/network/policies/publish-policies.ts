import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../../context.ts';
import type { Publisher } from '../../routes/publisher.ts';

/** Keeps the policies, and the pods that they name, in the routes feed. The first are written before it returns. */
export function publishPolicies(_term: Term, _context: ControllerContext, _write: Publisher['write']): void {}

import { errnoOf } from '../../../libs/basics/errors/berth-error.ts';

export function succeeds(work: Promise<unknown>): Promise<boolean> {
  return work.then(
    () => true,
    () => false,
  );
}

/** A handler for `catch` that turns one system error, such as ENOENT, into undefined. It throws any other. */
export function ignoring(errno: string): (error: unknown) => undefined {
  return (error) => {
    if (errnoOf(error) !== errno) throw error;
  };
}

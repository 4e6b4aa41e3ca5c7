import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';

/** Going on without such a file could format a disk that holds data, so a damaged one is refused. */
export function parseSaved<Saved>(bytes: Buffer, path: string, isValid: (saved: Partial<Saved>) => boolean): Saved {
  let cause: unknown;
  try {
    const saved = JSON.parse(bytes.toString().trim());
    if (isValid(saved)) return saved;
  } catch (error) {
    cause = error;
  }
  throw new BerthError('DataLoss', `${path} is damaged; put back a copy, or mend it by hand`, { cause });
}

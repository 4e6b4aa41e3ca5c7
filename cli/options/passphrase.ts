import { invalid } from '../../libs/basics/errors/berth-error.ts';
import { readIfPresent } from '../../libs/basics/files/private-files.ts';

export const PASSPHRASE_FLAG = '--passphrase-file <file>';

/** Never from an argument, which other users can read. White space around it does not count. */
export async function readPassphrase(file: string | undefined): Promise<string | undefined> {
  if (file === undefined) return process.env.BERTH_PASSPHRASE?.trim() || undefined;
  const content = await readIfPresent(file);
  const passphrase = content?.toString().trim();
  if (passphrase) return passphrase;
  invalid(`--passphrase-file: ${content ? `${file} is empty` : `there is no file ${file}`}`);
}

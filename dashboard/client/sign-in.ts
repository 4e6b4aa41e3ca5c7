import { SessionService } from '../../gen/berth/v1/session_service_pb.ts';
import { hasCode, invalid, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { call } from './calls.ts';
import { session, setSession } from './session.ts';

/** Only the session's token is kept, and never the one that was given. */
export async function signIn(token: string): Promise<void> {
  if (!/^[!-~]+$/.test(token)) invalid('that is not a Berth token');
  setSession({ token: (await call(SessionService.method.startSession, {}, { token })).token });
}

/** Uses the code in the address, if `berth dashboard` put one there. */
export async function signInByLink(): Promise<void> {
  const code = /^#code=(.+)/.exec(location.hash)?.[1];
  if (code === undefined) return;
  history.replaceState(null, '', '#/');
  await signIn(code).catch((error) => {
    const spent = 'That sign-in link has been used or has expired.';
    if (session.get().token) return;
    setSession({ token: '', notice: hasCode(error, 'Unauthenticated') ? spent : messageOf(error) });
  });
}

export async function signOut(): Promise<void> {
  const notice = await call(SessionService.method.endSession, {}).then(
    () => undefined,
    (error) => `This browser has forgotten the session, but it could not be revoked: ${messageOf(error)}`,
  );
  setSession({ token: '', notice });
}

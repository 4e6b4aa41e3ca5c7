import { useEffect, useState } from 'preact/hooks';
import { messageOf } from '../../libs/basics/errors/berth-error.ts';
import { signIn } from '../client/sign-in.ts';
import { Notice } from '../components/indicators.tsx';
import { asSentence } from '../components/states.tsx';
import { chosenNamespace } from '../location.ts';

export function SignIn({ notice }: { notice: string | undefined }) {
  const [token, setToken] = useState('');
  const [refusal, setRefusal] = useState<string>();
  const problem = refusal ?? notice;
  useEffect(() => {
    document.title = 'Sign in · Berth';
    chosenNamespace.set('');
  }, []);

  function submit(event: Event): void {
    event.preventDefault();
    signIn(token.trim()).catch((error) => setRefusal(messageOf(error)));
  }

  return (
    <main class="sign-in">
      <form class="card" onSubmit={submit}>
        <img src="icon.svg" alt="" />
        <h1>Sign in to Berth</h1>
        <p>
          Run <code>berth dashboard</code>, or paste a token.
        </p>
        <label>
          Token
          <input
            type="password"
            autocomplete="off"
            required
            value={token}
            onInput={({ currentTarget }) => setToken(currentTarget.value)}
          />
        </label>
        {problem && (
          <div role="alert">
            <Notice tone="bad">{asSentence(problem)}</Notice>
          </div>
        )}
        <button type="submit" class="primary">
          Sign in
        </button>
        <small>It is exchanged for a 12-hour session, and not kept.</small>
      </form>
    </main>
  );
}

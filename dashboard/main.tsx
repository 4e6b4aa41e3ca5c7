import { render } from 'preact';
import { session } from './client/session.ts';
import { signInByLink } from './client/sign-in.ts';
import { SignIn } from './pages/sign-in.tsx';
import { Shell } from './shell.tsx';
import { restoreTheme } from './theme.ts';

function Dashboard() {
  const { token, notice } = session.use();
  return token ? <Shell key={token} /> : <SignIn notice={notice} />;
}

restoreTheme();
addEventListener('hashchange', signInByLink);
await signInByLink();
render(<Dashboard />, document.body.appendChild(document.createElement('div')));

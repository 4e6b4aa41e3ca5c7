import { useErrorBoundary, useLayoutEffect, useMemo, useRef } from 'preact/hooks';
import { type TokenInfo, TokenService } from '../gen/berth/v1/token_service_pb.ts';
import { messageOf } from '../libs/basics/errors/berth-error.ts';
import { signOut } from './client/sign-in.ts';
import { staleSince } from './client/staleness.ts';
import { usePoll } from './client/use-poll.ts';
import { Choice } from './components/controls.tsx';
import { Await, Empty } from './components/states.tsx';
import { Identity, mayWrite } from './identity.ts';
import { linkTo, path } from './location.ts';
import { SECTIONS, type Section } from './sections.tsx';
import { useShortcuts } from './shortcuts.ts';
import { chooseTheme, THEMES, theme } from './theme.ts';

const segmentOf = ({ title }: Section): string => title.toLowerCase();

function LiveIndicator() {
  const since = staleSince.use();
  return (
    <span class={`freshness ${since ? 'warn' : 'good'}`} role="status">
      {since ? 'Stale' : 'Live'}
    </span>
  );
}

function StaleBanner() {
  const since = staleSince.use();
  if (since === undefined) return null;
  return (
    <p class="banner" role="alert">
      <strong>Out of date.</strong> Berth, or a part of it, stopped answering at {since.toLocaleTimeString()}. Trying
      again…
    </p>
  );
}

function describeRole(info: TokenInfo): string {
  if (info.scope) return `${mayWrite(info) ? 'Tenant' : 'Viewer in'} ${info.scope.tenant}`;
  return info.viewer ? 'Viewer' : 'Administrator';
}

function Account({ info }: { info: TokenInfo }) {
  return (
    <div class="account">
      <div>
        <strong>{info.subject}</strong>
        <small>{describeRole(info)}</small>
      </div>
      <button type="button" class="quiet" onClick={signOut}>
        Sign out
      </button>
    </div>
  );
}

function Content({ section, rest }: { section: Section | undefined; rest: readonly string[] }) {
  const [error] = useErrorBoundary();
  if (error) return <Empty title="This page failed">{messageOf(error)}</Empty>;
  return section ? section.page(rest) : <Empty title="There is no such page" />;
}

function Frame({ info }: { info: TokenInfo | undefined }) {
  const segments = path.use();
  const [first, ...rest] = segments;
  const offered = SECTIONS.filter((each) => !(info?.scope && each.isClusterWide));
  const section = first ? SECTIONS.find((each) => segmentOf(each) === first) : offered[0];
  const main = useRef<HTMLElement>(null);
  const address = linkTo(...segments);
  const arrival = useRef<string | undefined>(address);

  // As after a page load, focus moves to the top of the new page, for screen readers and for Tab.
  useLayoutEffect(() => {
    if (arrival.current !== address) main.current?.focus({ preventScroll: true });
    arrival.current = address;
    scrollTo(0, 0);
  }, [address]);
  useShortcuts((letter) => {
    const segment = offered.map(segmentOf).find((each) => each[0] === letter);
    return segment && linkTo(segment);
  });

  return (
    <div class="shell">
      <button type="button" class="skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </button>
      <aside>
        <div class="brand">
          <img src="icon.svg" alt="" />
          Berth
          <LiveIndicator />
        </div>
        <nav aria-label="Sections">
          {offered.map((each) => (
            <a key={each.title} href={linkTo(segmentOf(each))} aria-current={each === section ? 'page' : undefined}>
              <svg viewBox="0 0 16 16" aria-hidden="true">
                <path d={each.icon} />
              </svg>
              {each.title}
              <span aria-hidden="true" class="keys">
                g {segmentOf(each)[0]}
              </span>
            </a>
          ))}
        </nav>
        <Choice label="Theme" options={THEMES} value={theme.use()} onChange={chooseTheme} />
        {info && <Account info={info} />}
      </aside>
      <main ref={main} tabIndex={-1}>
        <StaleBanner />
        <Identity.Provider value={info}>
          <Content key={address} section={section} rest={rest} />
        </Identity.Provider>
      </main>
    </div>
  );
}

export function Shell() {
  // Every call reads the store. This poll therefore fails when storage is down, while watches would only go quiet.
  const identity = usePoll(TokenService.method.getIdentity, {});
  const frame = useMemo(() => <Frame info={identity.value?.info} />, [identity.value?.info?.id]);
  return <Await for={identity}>{() => frame}</Await>;
}

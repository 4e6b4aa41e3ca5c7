import { useContext, useRef, useState } from 'preact/hooks';
import type { App, Release } from '../../gen/berth/v1/app_pb.ts';
import { AppService } from '../../gen/berth/v1/app_service_pb.ts';
import { APP_LABEL } from '../../libs/model/apps/names.ts';
import { numberOf, phaseOf } from '../../libs/model/apps/releases.ts';
import { appHealth } from '../../libs/model/health/platform-health.ts';
import { runHealth } from '../../libs/model/health/run-health.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { isOwnedBy, metaOf } from '../../libs/model/resources/metadata.ts';
import { call } from '../client/calls.ts';
import { usePoll } from '../client/use-poll.ts';
import { useStream } from '../client/use-stream.ts';
import { useObject, useWatch } from '../client/use-watch.ts';
import { Confirm } from '../components/confirm.tsx';
import { HealthBadge, HealthNotice } from '../components/health.tsx';
import { Notice } from '../components/indicators.tsx';
import { Card, Facts, Page } from '../components/layout.tsx';
import { ageOf, uidOf } from '../components/list-page.tsx';
import { accumulateText, Output } from '../components/output.tsx';
import { PodsCard } from '../components/pods.tsx';
import { Await, asSentence, Empty } from '../components/states.tsx';
import { TableCard } from '../components/table.tsx';
import { Identity, mayWrite } from '../identity.ts';

const SHORT_COMMIT = 8;

interface Target {
  readonly namespace: string;
  readonly app: string;
}

function BuildLog({ target, release }: { target: Target; release: number }) {
  const request = { ...target, release };
  const output = useStream(AppService.method.followRelease, request, {
    accumulate: () => accumulateText(({ event }) => (event.case === 'output' ? event.value : undefined)),
  });
  return (
    <Card title={`Build log of v${release}`}>
      <Output label={`Build log of v${release}`} of={output} />
    </Card>
  );
}

function Releases({ target, releases }: { target: Target; releases: readonly Release[] }) {
  const [chosen, choose] = useState<number>();
  const [rollingBackTo, askToRollBack] = useState<number>();
  const shown = chosen ?? releases.map(numberOf)[0];
  const log = useRef<HTMLDivElement>(null);
  const canRollBack = mayWrite(useContext(Identity));

  async function rollBack(): Promise<void> {
    await call(AppService.method.rollback, { ...target, release: rollingBackTo });
    choose(undefined);
  }

  function showLog(release: number): void {
    choose(release);
    log.current?.scrollIntoView({ block: 'nearest' });
  }

  function actionsFor(release: Release) {
    const number = numberOf(release);
    return (
      <span class="tools">
        <button type="button" aria-label={`Log of v${number}`} onClick={() => showLog(number)}>
          Log
        </button>
        {canRollBack && phaseOf(release) === 'Superseded' && !release.status?.pruned && (
          <button type="button" aria-label={`Roll back to v${number}`} onClick={() => askToRollBack(number)}>
            Roll back
          </button>
        )}
      </span>
    );
  }

  return (
    <>
      <TableCard
        title="Releases"
        rows={releases}
        keyOf={uidOf}
        isCurrent={(release) => numberOf(release) === shown}
        empty={<Empty title="No releases yet" command="git push berth main" />}
        columns={{
          Release: (release) => `v${numberOf(release)}`,
          Status: (release) => <HealthBadge of={runHealth(release)} />,
          Change: ({ spec, status }) => (
            <span class="prose">
              {spec?.description}
              <small>{status?.message}</small>
            </span>
          ),
          Source: ({ spec }) => (
            <code>{spec?.source?.commit.slice(0, SHORT_COMMIT) || spec?.source?.image || spec?.cause}</code>
          ),
          By: ({ spec }) => spec?.author,
          Age: ageOf,
          Actions: actionsFor,
        }}
      />
      {shown !== undefined && (
        <div ref={log}>
          <BuildLog key={shown} target={target} release={shown} />
        </div>
      )}
      {rollingBackTo !== undefined && (
        <Confirm
          title={`Roll ${target.app} back to v${rollingBackTo}?`}
          verb="Roll back"
          act={rollBack}
          onClose={() => askToRollBack(undefined)}
        >
          This runs that release's build and config again, as a new release. Databases and volumes are not rolled back.
        </Confirm>
      )}
    </>
  );
}

function Details({ app }: { app: App }) {
  const { namespace, name } = metaOf(app);
  const target = { namespace, app: name };
  const labelled = { namespace, labelSelector: `${APP_LABEL}=${name}` };
  const releases = useWatch(kinds.Release, labelled);
  const pods = useWatch(kinds.Pod, labelled);
  const { urls: [url] = [], gitUrl } = usePoll(AppService.method.locateApp, target).value ?? {};
  const health = appHealth(app);
  const unmet = app.status?.conditions.filter(({ status, message }) => status === 'False' && message !== health.why);
  return (
    <>
      <HealthNotice of={health} />
      {unmet?.map(({ type, message }) => (
        <Notice key={type} tone="warn">
          {asSentence(message)}
        </Notice>
      ))}
      <Facts
        of={{
          Release: app.status?.currentRelease ? `v${app.status.currentRelease}` : 'None yet',
          URL: url && (
            <a href={url} target="_blank" rel="noreferrer">
              {url}
            </a>
          ),
          Git: gitUrl && <code>{gitUrl}</code>,
          Plan: app.status?.allocation?.plan,
        }}
      />
      <Await for={releases}>
        {(all) => (
          <Releases
            target={target}
            releases={all.filter((each) => isOwnedBy(each, app)).sort((a, b) => numberOf(b) - numberOf(a))}
          />
        )}
      </Await>
      <PodsCard pods={pods} without="Namespace" />
    </>
  );
}

export function AppPage({ namespace, name }: { namespace: string; name: string }) {
  const app = useObject(kinds.App, name, namespace);
  return (
    <Page title={name} trail={['Apps', namespace]} status={app.value && <HealthBadge of={appHealth(app.value)} />}>
      <Await for={app}>{(found) => <Details app={found} />}</Await>
    </Page>
  );
}

import type { App, Release } from '../../gen/berth/v1/app_pb.ts';
import { appNames } from '../../libs/model/apps/names.ts';
import { numberOf, phaseOf } from '../../libs/model/apps/releases.ts';
import { appHealth } from '../../libs/model/health/platform-health.ts';
import { runHealth } from '../../libs/model/health/run-health.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf, siblingKey } from '../../libs/model/resources/metadata.ts';
import { useWatch } from '../client/use-watch.ts';
import { HealthCell, toneOfHealth } from '../components/health.tsx';
import { Status } from '../components/indicators.tsx';
import { ageOf, ListPage, linkedName, namespaceOf } from '../components/list-page.tsx';
import { Empty } from '../components/states.tsx';
import { keyOfObject } from '../format.ts';
import { chosenNamespace } from '../location.ts';

export function AppsPage() {
  const filter = { namespace: chosenNamespace.use() };
  const apps = useWatch(kinds.App, filter);
  const releases = new Map(useWatch(kinds.Release, filter).value?.map((each) => [keyOfObject(each), each]));
  const latestOf = (app: App): Release | undefined =>
    releases.get(siblingKey(app, appNames.release(metaOf(app).name, app.status?.lastRelease ?? 0)));
  return (
    <ListPage
      title="Apps"
      objects={apps}
      columns={{
        Name: linkedName,
        Namespace: namespaceOf,
        Status: (app) => <HealthCell of={appHealth(app)} />,
        Release: ({ status }) => (status?.currentRelease ? `v${status.currentRelease}` : 'None yet'),
        'Latest release': (app) => {
          const latest = latestOf(app);
          return (
            latest && <Status word={`v${numberOf(latest)} ${phaseOf(latest)}`} tone={toneOfHealth(runHealth(latest))} />
          );
        },
        Host: ({ status }) => status?.hosts[0],
        Age: ageOf,
      }}
      empty={
        <Empty title="No apps yet" command="berth app create NAME && git push berth main">
          In a git repository:
        </Empty>
      }
    />
  );
}

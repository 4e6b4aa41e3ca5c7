import type { ComponentChildren } from 'preact';
import { AppPage } from './pages/app.tsx';
import { AppsPage } from './pages/apps.tsx';
import { DrainsPage } from './pages/drains.tsx';
import { FleetPage } from './pages/fleet.tsx';
import { NodePage } from './pages/node.tsx';
import { OperationPage } from './pages/operation.tsx';
import { OperationsPage } from './pages/operations.tsx';
import { PodPage } from './pages/pod.tsx';
import { PodsPage } from './pages/pods.tsx';
import { VolumesPage } from './pages/volumes.tsx';
import { WorkloadPage } from './pages/workload.tsx';
import { WorkloadsPage } from './pages/workloads.tsx';

export interface Section {
  /** In lower case, it is the path's first segment. After "g", its first letter leads here. */
  readonly title: string;
  /** An outline on a grid of 16. */
  readonly icon: string;
  readonly isClusterWide?: boolean;
  page(rest: readonly string[]): ComponentChildren;
}

export const SECTIONS: readonly Section[] = [
  {
    title: 'Fleet',
    icon: 'M2.5 2.5h11v4.5h-11zM2.5 9h11v4.5h-11zM5 4.75h.01M5 11.25h.01',
    isClusterWide: true,
    page: ([name]) => (name ? <NodePage name={name} /> : <FleetPage />),
  },
  {
    title: 'Workloads',
    icon: 'M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3',
    page: ([kind = '', namespace = '', name]) =>
      name ? <WorkloadPage {...{ kind, namespace, name }} /> : <WorkloadsPage />,
  },
  {
    title: 'Pods',
    icon: 'M8 1.8l5.5 3v6.4l-5.5 3-5.5-3V4.8zM2.5 4.8L8 7.8l5.5-3M8 7.8v6.4',
    page: ([namespace = '', name]) => (name ? <PodPage {...{ namespace, name }} /> : <PodsPage />),
  },
  {
    title: 'Apps',
    icon: 'M2 3h12v10H2zM2 6h12M4.2 4.5h.01',
    page: ([namespace = '', name]) => (name ? <AppPage {...{ namespace, name }} /> : <AppsPage />),
  },
  {
    title: 'Volumes',
    icon: 'M3 4a5 2 0 1 0 10 0A5 2 0 1 0 3 4v8a5 2 0 0 0 10 0V4M3 8a5 2 0 0 0 10 0',
    page: () => <VolumesPage />,
  },
  {
    title: 'Operations',
    icon: 'M2.5 4l4 4-4 4M8.5 12h5',
    isClusterWide: true,
    page: ([name]) => (name ? <OperationPage name={name} /> : <OperationsPage />),
  },
  {
    title: 'Drains',
    icon: 'M7 2.5H2.5v11H7M6 8h8M11 5l3 3-3 3',
    isClusterWide: true,
    page: () => <DrainsPage />,
  },
];

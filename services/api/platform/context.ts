import type { ServiceContext } from '../../../libs/transport/service/service.ts';
import type { Api } from '../context.ts';
import type { ApiSettings } from '../settings.ts';
import type { PodLogs } from '../streams/main.ts';
import type { BlobStore } from './blobs/blob-store.ts';
import type { FolderStore } from './blobs/folder.ts';
import type { ApiPeers } from './replication/peers.ts';

/** The dependencies of the platform's handlers. */
export interface Platform extends Api {
  readonly home: ServiceContext['home'];
  readonly settings: ApiSettings;
  readonly podLogs: PodLogs;
  readonly peers: ApiPeers;
  /** The URL at which users reach this replica's HTTP port. */
  httpUrl(): string;
  /** The slug store, which is opened on first use. */
  blobs(): Promise<BlobStore>;
  /** This replica's part of the default slug store. */
  localBlobs(): Promise<FolderStore>;
}

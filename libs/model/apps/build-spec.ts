// This folder runs inside a build's pod, where no package is installed. scripts/build.js bundles what it imports.

/** What the controller asks of one build, as JSON in this variable. */
export const BUILD_SPEC_VARIABLE = 'BERTH_BUILD';
/** The app's config reaches the builder under this prefix, so that it acts only on the commands that are run. */
export const CONFIG_PREFIX = 'BERTH_CONFIG_';

export interface BuildSpec {
  /** The release's path on the API's HTTP side. */
  readonly releasePath: string;
  readonly sourceDigest: string;
  readonly commit: string;
  readonly buildpacks: readonly string[];
  readonly debug: boolean;
  /** Set when the Dockerfile is to be built. */
  readonly image?: ImageBuildSpec;
}

export interface ImageBuildSpec {
  readonly engineSocket: string;
  readonly name: string;
  readonly push: boolean;
  readonly memoryBytes: number;
  readonly cpuMilli: number;
}

/** What the builder tells the API when it ends. */
export type BuildReport =
  | { readonly error: string }
  | {
      readonly language: string;
      readonly processes: Readonly<Record<string, string>>;
      readonly slug?: string;
      readonly slugBytes?: number;
      readonly durationMs: number;
    };

// What the controller asks of the builder, and what the builder reports. This file is bundled into the builder, which
// runs in a build's pod, where no package is installed.

/** The environment variable that holds the BuildSpec, as JSON. */
export const BUILD_SPEC_VARIABLE = 'BERTH_BUILD';
/** The app's config gets this prefix, so that it affects the build's commands and not the builder itself. */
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

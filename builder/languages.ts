import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, refuse } from '../libs/basics/errors/berth-error.ts';
import { WEB } from '../libs/model/apps/names.ts';
import { addFile, announce, type BuildContext, type Built, has, run } from './build-context.ts';
import { warningsFor } from './warnings.ts';

type Command = readonly [string, ...string[]];

interface Language {
  readonly name: string;
  /** Any one of these files marks it. */
  readonly marks: readonly string[];
  /** Resolves to the command for `web` when there is no Procfile, if the language has a usual one. */
  compile(workshop: BuildContext): Promise<string | undefined>;
}

interface PackageJson {
  readonly scripts?: Record<string, string>;
  readonly dependencies?: object;
  readonly devDependencies?: object;
  readonly optionalDependencies?: object;
  readonly workspaces?: object;
}

async function readPackageJson({ app }: BuildContext): Promise<PackageJson> {
  try {
    return { ...JSON.parse((await readFile(join(app, 'package.json'), 'utf8')).replace(/^\uFEFF/, '')) };
  } catch (error) {
    return refuse(`package.json cannot be read: ${messageOf(error)}`);
  }
}

function installCommand(workshop: BuildContext): Command {
  if (has(workshop, 'pnpm-lock.yaml')) return ['pnpm', 'install', '--frozen-lockfile', '--prod=false'];
  if (has(workshop, 'yarn.lock')) return ['yarn', 'install', '--frozen-lockfile'];
  const locked = has(workshop, 'package-lock.json') || has(workshop, 'npm-shrinkwrap.json');
  return ['npm', locked ? 'ci' : 'install', '--include=dev'];
}

async function compileNode(workshop: BuildContext): Promise<string | undefined> {
  const { scripts, ...needs } = await readPackageJson(workshop);
  console.log(`Using Node ${process.version}`);
  const variables = {
    npm_config_cache: join(workshop.cache, 'npm'),
    npm_config_logs_dir: join(workshop.scratch, 'npm-logs'),
    npm_config_store_dir: has(workshop, 'pnpm-lock.yaml') ? join(workshop.cache, 'pnpm') : undefined,
    npm_config_prefer_offline: 'true',
    npm_config_audit: 'false',
    npm_config_fund: 'false',
    npm_config_update_notifier: 'false',
    YARN_CACHE_FOLDER: join(workshop.cache, 'yarn'),
    ...workshop.config,
  };
  const install = installCommand(workshop);
  const [tool] = install;
  const lists = [needs.dependencies, needs.devDependencies, needs.optionalDependencies, needs.workspaces];
  const hooked = ['preinstall', 'install', 'postinstall', 'prepare'].some((name) => scripts?.[name]);
  if (hooked || lists.some((list) => Object.keys(list ?? {}).length > 0)) {
    announce(`Installing dependencies with ${tool}`);
    await run(workshop, install, { variables });
  }
  const script = ['heroku-postbuild', 'build'].find((name) => scripts?.[name]);
  if (script) {
    announce(`Running the ${script} script`);
    await run(workshop, [tool, 'run', script], { variables: { NODE_ENV: 'production', ...variables } });
  }
  if (tool === 'npm' && Object.keys(needs.devDependencies ?? {}).length > 0) {
    await run(workshop, ['npm', 'prune', '--omit=dev', '--ignore-scripts'], { variables });
  }
  const profile = `export PATH="$HOME/node_modules/.bin:$PATH" NODE_ENV="\${NODE_ENV-production}"\n`;
  await addFile(workshop, '.profile.d/berth-node.sh', profile);
  return scripts?.start || has(workshop, 'server.js') ? 'npm start' : undefined;
}

/** Packages go in a plain folder, since a virtual environment cannot be moved. */
async function compilePython(workshop: BuildContext): Promise<undefined> {
  const variables = { PIP_CACHE_DIR: join(workshop.cache, 'pip'), PIP_ROOT_USER_ACTION: 'ignore', ...workshop.config };
  await run(workshop, ['python3', '--version'], { variables });
  const listed = has(workshop, 'requirements.txt');
  if (!listed || /^[ \t\uFEFF]*[^\s#]/m.test(await readFile(join(workshop.app, 'requirements.txt'), 'utf8'))) {
    announce('Installing dependencies with pip');
    const wanted = listed ? ['-r', 'requirements.txt'] : ['.'];
    const options = ['--disable-pip-version-check', '--target', '.berth/python'];
    await run(workshop, ['python3', '-m', 'pip', 'install', ...options, ...wanted], {
      variables,
      label: 'pip install',
    });
  }
  await addFile(workshop, '.berth/python/bin/python', '#!/bin/sh\nexec python3 "$@"\n', 0o755);
  const profile = [
    'export PATH="$HOME/.berth/python/bin:$PATH"',
    `export PYTHONPATH="$HOME/.berth/python\${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED="\${PYTHONUNBUFFERED-1}"`,
  ];
  await addFile(workshop, '.profile.d/berth-python.sh', `${profile.join('\n')}\n`);
}

async function compileStatic(workshop: BuildContext): Promise<string> {
  await addFile(workshop, '.berth/static-server.mjs', await readFile(new URL('static-server.js', import.meta.url)));
  return `node .berth/static-server.mjs ${has(workshop, 'public/index.html') ? 'public' : '.'}`;
}

const LANGUAGES: readonly Language[] = [
  { name: 'Node.js', marks: ['package.json'], compile: compileNode },
  { name: 'Python', marks: ['requirements.txt', 'pyproject.toml', 'setup.py'], compile: compilePython },
  { name: 'Static', marks: ['index.html', 'public/index.html'], compile: compileStatic },
  { name: 'Procfile', marks: ['Procfile'], compile: async () => undefined },
];

export async function buildByLanguage(workshop: BuildContext): Promise<Built> {
  const [language, ...others] = LANGUAGES.filter(({ marks }) => marks.some((file) => has(workshop, file)));
  const engineless =
    has(workshop, 'Dockerfile') &&
    "the Dockerfile needs a node with a container engine, and an app that is not a tenant's";
  if (language === undefined) {
    const marks = LANGUAGES.flatMap((each) => each.marks).join(', ');
    return refuse(engineless || `cannot tell how to build this: it has no Dockerfile, and none of ${marks}`);
  }
  if (engineless) console.log(`warning: ${engineless}`);
  announce(`${language.name} app detected`);
  if (others.some(({ compile }) => compile === compilePython)) {
    console.log('warning: its Python dependencies are not installed, since only one language is built');
  }
  for (const warning of await warningsFor(workshop)) console.log(`warning: ${warning}`);
  const web = await language.compile(workshop);
  return { language: language.name, defaults: new Map(web ? [[WEB, web]] : []) };
}

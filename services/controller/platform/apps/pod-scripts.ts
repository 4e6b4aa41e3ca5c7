// These are part of every app's pod template, so a change here rolls every app.

/**
 * Downloads $1 to download.tgz from the first replica of api that has it, and checks it against the digest $2, if any.
 * The script is in the pod's spec, since the node may have no file of Berth's that the pod's user can read.
 */
const DOWNLOAD = `
const [path, digest] = process.argv.slice(1);
const { BERTH_URLS, BERTH_APP_TOKEN, BERTH_CA } = process.env;
const ca = BERTH_CA && [BERTH_CA, ...require("tls").rootCertificates];
const options = { headers: { authorization: "Bearer " + BERTH_APP_TOKEN }, ca, agent: false, timeout: 30000 };
async function download(url) {
  const response = await new Promise((resolve, reject) => {
    const request = require(url.split(":")[0]).get(url + path, options, resolve).on("error", reject);
    request.on("timeout", () => request.destroy(new Error("no answer")));
  });
  if (response.statusCode !== 200) throw new Error(String(await response.toArray()).trim());
  const hash = require("crypto").createHash("sha256");
  response.on("data", (chunk) => hash.update(chunk));
  await require("stream/promises").pipeline(response, require("fs").createWriteStream("download.tgz"));
  if (digest && digest !== "sha256:" + hash.digest("hex")) throw new Error("it does not match its digest");
}
(async () => {
  for (const url of BERTH_URLS.split(" ")) {
    try { return await download(url); } catch (error) { console.error("cannot fetch " + url + path + ": " + error.message); }
  }
  process.exit(1);
})();`;

const UNPACK = 'mkdir -p "$1" && node -e "$2" "$3" "$4" && tar -xzof download.tgz -C "$1" && rm download.tgz';

/** A command that fetches an archive and unpacks it into `folder`. */
export function fetchCommand(folder: string, path: string, digest = ''): string[] {
  return ['sh', '-c', UNPACK, 'fetch', folder, DOWNLOAD, path, digest];
}

/** What buildpacks expect: the app is $HOME, and its profile scripts have been read, by bash where there is one. */
const LAUNCH = `
export HOME="$PWD"
for script in .profile.d/*.sh ./.profile; do [ ! -f "$script" ] || . "$script"; done
unset script
exec "$0" -c "$1"`;

/** Followed by a shell command, these run it in an unpacked slug, or in an image. */
export const launchers = {
  slug: ['sh', '-c', 'shell=$(command -v bash || command -v sh); exec "$shell" -c "$0" "$shell" "$1"', LAUNCH],
  image: ['sh', '-c'],
};

/** Keeps the agent from expanding `$(NAME)` and `$$` in text that is meant for a shell or the builder. */
export function literal(text: string): string {
  return text.replaceAll('$', () => '$$');
}

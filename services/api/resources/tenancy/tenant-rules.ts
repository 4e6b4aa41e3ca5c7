import { equals, isMessage } from '@bufbuild/protobuf';
import type { Addon } from '../../../../gen/berth/v1/addon_pb.ts';
import type { Domain } from '../../../../gen/berth/v1/app_pb.ts';
import { ResourceRequirementsSchema } from '../../../../gen/berth/v1/container_pb.ts';
import type { Ingress, Service } from '../../../../gen/berth/v1/network_pb.ts';
import type { Plan } from '../../../../gen/berth/v1/plan_pb.ts';
import type { ClaimTemplate } from '../../../../gen/berth/v1/pod_pb.ts';
import { quote } from '../../../../libs/basics/text/wording.ts';
import { checkConfined, checkPlacedFairly, NOT_FOR_TENANTS } from '../../../../libs/decisions/admission/confinement.ts';
import { addonTypes } from '../../../../libs/model/apps/addon-types.ts';
import type { Field } from '../../../../libs/model/resources/field.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { allowsImage, resourcesOf } from '../../../../libs/model/tenants/plans.ts';
import { containersOf, podSpecOf, resizeTo } from '../../../../libs/model/tenants/pod-specs.ts';
import { SELECTED_NODE_ANNOTATION } from '../../../../libs/model/volumes/claims.ts';

/** What an object in a tenant's namespace is judged by. */
export interface Terms {
  readonly plan: Plan | undefined;
  /** By name. */
  readonly domains: ReadonlyMap<string, Domain>;
  /** Of every namespace. */
  readonly ingresses: readonly Ingress[];
}

/** Unless a Release owns them these count against the quota, so a tenant may write them. An app's config is one. */
const EDITABLE_WHEN_OWNED: readonly Kind[] = [kinds.Secret, kinds.ConfigMap];

export function imageRefusal(plan: Plan | undefined, image: string): string | undefined {
  if (image === '' || allowsImage(plan, image)) return undefined;
  return `${quote(image)} is not among the images that plan ${plan?.metadata?.name} allows: ${plan?.spec?.images.join(', ')}`;
}

function checkImage(plan: Plan | undefined, image: string, field: Field): void {
  const refusal = imageRefusal(plan, image);
  if (refusal) field.refuse(refusal);
}

function checkClaim(claim: Pick<ClaimTemplate, 'metadata' | 'spec'>, field: Field, boundTo = ''): void {
  // A retained volume may hold another tenant's data.
  if (claim.spec?.volumeName && claim.spec.volumeName !== boundTo) field.at('spec.volumeName').refuse(NOT_FOR_TENANTS);
  if (!boundTo && SELECTED_NODE_ANNOTATION in metaOf(claim).annotations) {
    field.at('metadata.annotations').item(SELECTED_NODE_ANNOTATION).refuse(NOT_FOR_TENANTS);
  }
}

function checkPods(object: AnyObject, existing: AnyObject | undefined, { plan }: Terms, root: Field): void {
  const { spec, path } = podSpecOf(object);
  if (spec === undefined) return;
  const field = root.at(path);
  checkConfined(spec, field);
  checkPlacedFairly(spec, field, existing && podSpecOf(existing).spec);
  for (const list of ['initContainers', 'containers'] as const) {
    field.each(list, spec[list], ({ image }, item) => checkImage(plan, image, item.at('image')));
  }
  field.each('volumes', spec.volumes, ({ ephemeral }, item) => {
    checkClaim(ephemeral?.volumeClaimTemplate ?? {}, item.at('ephemeral.volumeClaimTemplate'));
  });
}

function checkService({ spec }: Service, root: Field): void {
  if (spec?.type === 'ClusterIP') return;
  root.at('spec.type').refuse(`${spec?.type} opens a port on every node, which ${NOT_FOR_TENANTS}; use an Ingress`);
}

/** The nearest claim on a name or on one above it decides. */
function mayUseHost(host: string, namespace: string, domains: Terms['domains']): boolean {
  const labels = host.split('.');
  const claim = labels.map((_, index) => domains.get(labels.slice(index).join('.'))).find(Boolean)?.spec;
  return claim !== undefined && [claim.owner, ...claim.delegates].some((each) => each === namespace || each === '*');
}

function checkIngress({ metadata, spec }: Ingress, { domains, ingresses }: Terms, root: Field): void {
  const namespace = metadata?.namespace ?? '';
  // Under a shared Domain, a longer path would otherwise take a part of someone else's site.
  const others = ingresses.filter((each) => metaOf(each).namespace !== namespace);
  const taken = new Set(others.flatMap((each) => each.spec?.rules.map(({ host }) => host) ?? []));
  function checkHost(host: string, field: Field): void {
    if (host === '' || host.startsWith('*')) field.refuse("must be one whole host name in a tenant's namespace");
    else if (!mayUseHost(host, namespace, domains)) field.refuse(`no Domain gives ${host} to namespace ${namespace}`);
    else if (taken.has(host)) field.refuse(`${host} is already routed by another namespace`);
  }
  const field = root.at('spec');
  if (spec?.defaultBackend) field.at('defaultBackend').refuse(NOT_FOR_TENANTS);
  field.each('rules', spec?.rules ?? [], ({ host }, item) => checkHost(host, item.at('host')));
  field.each('tls', spec?.tls ?? [], ({ hosts }, item) => item.each('hosts', hosts.length ? hosts : [''], checkHost));
}

function checkAddon({ spec }: Addon, { plan }: Terms, root: Field): void {
  if (!spec?.image || spec.image === addonTypes.get(spec.type)?.image) return;
  checkImage(plan, `${spec.image}:${spec.version}`, root.at('spec.image'));
}

/** Comes before the usual admission, so that the same manifest applied twice is the same object. */
export function sizeByPlan(object: AnyObject, { plan }: Terms, root: Field): void {
  const { spec, path } = podSpecOf(object);
  const replaced = containersOf(spec).some(
    ({ resources }) => resources && !equals(ResourceRequirementsSchema, resources, resourcesOf(plan)),
  );
  if (replaced && plan?.spec?.resources) root.at(path).warn(`resources are set by plan ${metaOf(plan).name} instead`);
  resizeTo(plan, object);
}

/** What holds in a tenant's namespace, whoever applies the object. */
export function checkInTenancy(object: AnyObject, existing: AnyObject | undefined, terms: Terms, root: Field): void {
  checkPods(object, existing, terms, root);
  if (isMessage(object, kinds.DaemonSet.schema)) root.at('kind').refuse(NOT_FOR_TENANTS);
  else if (isMessage(object, kinds.Service.schema)) checkService(object, root);
  else if (isMessage(object, kinds.Ingress.schema)) checkIngress(object, terms, root);
  else if (isMessage(object, kinds.Addon.schema)) checkAddon(object, terms, root);
  else if (isMessage(object, kinds.StatefulSet.schema)) {
    root.at('spec').each('volumeClaimTemplates', object.spec?.volumeClaimTemplates ?? [], checkClaim);
  } else if (isMessage(object, kinds.PersistentVolumeClaim.schema)) {
    checkClaim(object, root, isMessage(existing, kinds.PersistentVolumeClaim.schema) ? existing.spec?.volumeName : '');
  } else if (isMessage(object, kinds.CronJob.schema) && object.spec?.concurrencyPolicy === 'Allow') {
    root.at('spec.concurrencyPolicy').refuse("must be Forbid or Replace, or runs could pile up past a tenant's quota");
  }
}

/** Quotas charge an owned object to its owner, so a tenant may neither invent owners nor edit what has one. */
export function checkOwnership(object: AnyObject, existing: AnyObject | undefined, root: Field): void {
  const { ownerReferences } = metaOf(object);
  const stored = metaOf(existing ?? {});
  const ofRelease = [...ownerReferences, ...stored.ownerReferences].some(({ kind }) => kind === kinds.Release.name);
  if (EDITABLE_WHEN_OWNED.includes(kindOf(object)) && !ofRelease) return;
  const owner = controllerOf(stored);
  const same =
    ownerReferences.length === 0 || JSON.stringify(ownerReferences) === JSON.stringify(stored.ownerReferences);
  if (!same) root.at('metadata.ownerReferences').refuse('only an administrator may set this');
  else if (owner) root.at('metadata.name').refuse(`belongs to ${owner.kind} ${owner.name}; change that instead`);
}

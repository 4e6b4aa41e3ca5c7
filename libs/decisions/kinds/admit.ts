import { create } from '@bufbuild/protobuf';
import { ObjectMetaSchema } from '../../../gen/berth/v1/meta_pb.ts';
import { Field, type FieldProblem } from '../../model/resources/field.ts';
import {
  type AnyObject,
  DEFAULT_NAMESPACE,
  type Kind,
  kindOf,
  kinds,
  type ObjectOf,
} from '../../model/resources/kinds.ts';
import { admitAddon } from '../admission/addons.ts';
import { admitApp, admitDomain, admitRelease, appNameForm } from '../admission/apps.ts';
import { admitClaim } from '../admission/claims.ts';
import { admitCluster, admitNode, admitPriorityClass } from '../admission/cluster.ts';
import { admitConfigMap, admitSecret } from '../admission/config.ts';
import { admitCronJob, admitJob } from '../admission/jobs.ts';
import { checkLabelsAndAnnotations, checkName, type NameForm, nameForms } from '../admission/names.ts';
import { admitIngress, admitService } from '../admission/network.ts';
import { admitOperation } from '../admission/operation.ts';
import { admitPod } from '../admission/pod.ts';
import { admitAutoscaler, admitDisruptionBudget } from '../admission/policy.ts';
import { admitPersistentVolume, admitStorageClass, admitVolumeSnapshot } from '../admission/storage.ts';
import { admitNamespace, admitPlan } from '../admission/tenancy.ts';
import { admitVolumeMove } from '../admission/volume-move.ts';
import { admitDaemonSet, admitDeployment, admitStatefulSet } from '../admission/workloads.ts';

export interface Admission {
  readonly object: AnyObject;
  readonly problems: FieldProblem[];
}

/** Fills in the object's defaults, and records at `root` what is wrong with it or may not change from `existing`. */
type Rule<Item> = (object: Item, root: Field, existing: Item | undefined) => void;

interface KindRules {
  readonly nameForm: NameForm;
  readonly rule: Rule<AnyObject> | undefined;
}

function rulesFor<Of extends Kind>(kind: Of, nameForm: NameForm, rule?: Rule<ObjectOf<Of>>): [Kind, KindRules] {
  return [kind, { nameForm, rule: rule as Rule<AnyObject> | undefined }];
}

const { label, subdomain } = nameForms;

const rulesByKind = new Map([
  rulesFor(kinds.Namespace, label, admitNamespace),
  rulesFor(kinds.Plan, subdomain, admitPlan),
  rulesFor(kinds.Addon, appNameForm, admitAddon),
  rulesFor(kinds.Node, subdomain, admitNode),
  rulesFor(kinds.Cluster, label, admitCluster),
  rulesFor(kinds.Pod, subdomain, admitPod),
  rulesFor(kinds.Deployment, nameForms.podOwner, admitDeployment),
  rulesFor(kinds.StatefulSet, label, admitStatefulSet),
  rulesFor(kinds.DaemonSet, nameForms.podOwner, admitDaemonSet),
  rulesFor(kinds.Job, nameForms.job, admitJob),
  rulesFor(kinds.CronJob, nameForms.cronJob, admitCronJob),
  rulesFor(kinds.HorizontalPodAutoscaler, subdomain, admitAutoscaler),
  rulesFor(kinds.Service, label, admitService),
  rulesFor(kinds.Ingress, subdomain, admitIngress),
  rulesFor(kinds.ConfigMap, subdomain, admitConfigMap),
  rulesFor(kinds.Secret, subdomain, admitSecret),
  rulesFor(kinds.PriorityClass, subdomain, admitPriorityClass),
  rulesFor(kinds.PodDisruptionBudget, subdomain, admitDisruptionBudget),
  rulesFor(kinds.StorageClass, subdomain, admitStorageClass),
  rulesFor(kinds.PersistentVolumeClaim, subdomain, admitClaim),
  rulesFor(kinds.PersistentVolume, subdomain, admitPersistentVolume),
  rulesFor(kinds.VolumeSnapshot, subdomain, admitVolumeSnapshot),
  rulesFor(kinds.VolumeMove, subdomain, admitVolumeMove),
  rulesFor(kinds.App, appNameForm, admitApp),
  rulesFor(kinds.Release, label, admitRelease),
  rulesFor(kinds.Domain, subdomain, admitDomain),
  rulesFor(kinds.Operation, subdomain, admitOperation),
]);

/**
 * Gives `incoming` Kubernetes' defaults, in place, and lists what is wrong with it, given the stored object it
 * would replace. Admitting the result again changes nothing.
 */
export function admit(incoming: AnyObject, existing: AnyObject | undefined): Admission {
  const kind = kindOf(incoming);
  const rules = rulesByKind.get(kind);
  const root = new Field();
  const field = root.at('metadata');
  incoming.metadata ??= create(ObjectMetaSchema);
  const { metadata } = incoming;
  metadata.namespace = kind.namespaced ? metadata.namespace || DEFAULT_NAMESPACE : '';
  checkName(metadata.name, field.at('name'), rules?.nameForm ?? subdomain);
  if (kind.namespaced) checkName(metadata.namespace, field.at('namespace'), label);
  checkLabelsAndAnnotations(metadata, field);
  rules?.rule?.(incoming, root, existing);
  return { object: incoming, problems: root.problems };
}

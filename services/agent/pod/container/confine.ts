import { create } from '@bufbuild/protobuf';
import { CapabilitiesSchema, SecurityContextSchema } from '../../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { checkConfined } from '../../../../libs/decisions/admission/confinement.ts';
import { Field } from '../../../../libs/model/resources/field.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import { type Launch, runtimeNameOf, StartError } from '../../runtimes/runtime.ts';

/** Containers keep tenants apart by themselves, and an engine without root maps only small user ids. */
const CONTAINER_USER = 2000;

/** Admission has checked what came through the API. This holds for a tenant's pod whoever made it. */
export function requireConfined(spec: PodSpec): void {
  const root = new Field();
  checkConfined(spec, root.at('spec'));
  const [problem] = root.problems;
  if (problem) throw new StartError('NotConfined', `${problem.field} ${problem.message}`, { final: true });
}

/** A tenant's container as it really runs: unprivileged, and with no way to gain a privilege. */
export function confine(launch: Launch): Launch {
  const { spec, config } = launch.pod;
  // A pod that has both sorts shares files between them, and so needs one user.
  const hasProcess = containersOf(spec).some((container) => runtimeNameOf(container) === 'process');
  const user = hasProcess ? config.tenantUser : CONTAINER_USER;
  const securityContext = {
    ...(launch.spec.securityContext ?? create(SecurityContextSchema)),
    runAsUser: user,
    runAsGroup: user,
    allowPrivilegeEscalation: false,
    capabilities: create(CapabilitiesSchema, { drop: ['ALL'] }),
  };
  return { ...launch, spec: { ...launch.spec, securityContext } };
}

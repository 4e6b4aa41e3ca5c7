import { kinds } from '../../../model/resources/kinds.ts';
import { defineKind } from '../definition.ts';

export const networkPolicyDefinition = defineKind(kinds.NetworkPolicy, {});

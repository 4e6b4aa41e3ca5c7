import { kinds } from '../../../model/resources/kinds.ts';
import { defineKind } from '../definition.ts';

export const endpointsDefinition = defineKind(kinds.Endpoints, {});

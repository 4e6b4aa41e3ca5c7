import { kinds } from '../../../model/resources/kinds.ts';
import { defineKind } from '../definition.ts';

export const endpointSliceDefinition = defineKind(kinds.EndpointSlice, {});

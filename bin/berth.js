#!/usr/bin/env node
import { load } from './bundle.js';

await load('./run-program.js').runProgram();

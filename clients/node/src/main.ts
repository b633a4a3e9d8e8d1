// Launches a command as a run, follows its logs across outages, and labels the run.
//
//   MLRUN_ADDRESS=127.0.0.1:50051 MLRUN_TOKEN=... node dist/main.js python train.py

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { LogService } from "./gen/mlrun_api/v1/logs_pb.js";
import {
  type MachineLearningRun as Run,
  MachineLearningRun_RunPhase as Phase,
  MachineLearningRunService,
} from "./gen/mlrun_api/v1/runs_pb.js";

const address = process.env.MLRUN_ADDRESS || "127.0.0.1:50051";
const transport = createGrpcTransport({
  baseUrl: address.startsWith("grpcs://") ? address.replace("grpcs", "https") : `http://${address}`,
  interceptors: [
    (next) => (request) => {
      request.header.set("authorization", `Bearer ${process.env.MLRUN_TOKEN}`);
      return next(request);
    },
  ],
});
const runs = createClient(MachineLearningRunService, transport);
const logs = createClient(LogService, transport);

/** Connect reports a broken connection under several codes, by where it broke. */
function isOutage(error: unknown): boolean {
  const { code, metadata } = ConnectError.from(error);
  return code === Code.Unavailable || !metadata.has("grpc-status");
}

/** Retries under one request id, so a lost reply cannot launch the run twice. */
async function create(command: string[]): Promise<Run> {
  const request = { machineLearningRun: { spec: { command } }, requestId: randomUUID() };
  for (let tries = 1; ; tries++) {
    try {
      return await runs.createMachineLearningRun(request);
    } catch (error) {
      if (!isOutage(error) || tries === 5) throw error;
      await sleep(1000);
    }
  }
}

/** Prints each line once, and returns when the run has finished. */
async function follow(run: Run): Promise<void> {
  let cursor = "";
  for (;;) {
    try {
      for await (const message of logs.streamLogs({ run: run.name, follow: true, cursor })) {
        if (message.gap || message.notice) console.error(message.gap || message.notice);
        else if (!message.partial) process.stdout.write(message.text);
        cursor = message.cursor || cursor;
      }
      return;
    } catch (error) {
      if (!isOutage(error)) throw error;
      console.error("the stream broke; resuming");
      await sleep(1000);
    }
  }
}

/** Edits the run and writes it under its etag. If the run changed meanwhile, it starts over. */
async function addLabel(run: Run, key: string, value: string): Promise<Run> {
  for (;;) {
    run.labels[key] = value;
    try {
      return await runs.updateMachineLearningRun({
        machineLearningRun: run,
        updateMask: { paths: ["labels"] },
      });
    } catch (error) {
      if (ConnectError.from(error).code !== Code.Aborted) throw error;
      console.error("etag conflict; reading the run again");
      run = await runs.getMachineLearningRun({ name: run.name });
    }
  }
}

try {
  const created = await create(process.argv.slice(2));
  console.error("created", created.name);
  await follow(created);
  // The run has finished since we read it, so this copy's etag is stale.
  const run = await addLabel(created, "client", "node");
  console.error(Phase[run.runPhase] + (run.errorDetails && `: ${run.errorDetails}`));
  process.exitCode = run.runPhase === Phase.COMPLETED ? 0 : 1;
} catch (error) {
  console.error(ConnectError.from(error).message);
  process.exitCode = 1;
}

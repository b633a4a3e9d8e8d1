// Drives the unmodified Google client. Its arguments are the port and the name of a run with an event.

import assert from "node:assert/strict";

import { v1alpha } from "@google-cloud/hypercomputecluster";
import { OAuth2Client } from "google-auth-library";
import { grpc } from "google-gax";

const [port, runWithEvent] = process.argv.slice(2);
const { ABORTED, ALREADY_EXISTS, NOT_FOUND, UNAUTHENTICATED, UNIMPLEMENTED } = grpc.status;

const authClient = new OAuth2Client();
authClient.setCredentials({ access_token: process.env.MLRUN_TOKEN });
const client = new v1alpha.MachineLearningRunsClient({
  authClient,
  apiEndpoint: "127.0.0.1",
  port: Number(port),
  sslCreds: grpc.credentials.createInsecure(),
});
// With `sslCreds`, the client does not send the token by itself.
const call = { otherArgs: { headers: { authorization: `Bearer ${process.env.MLRUN_TOKEN}` } } };
const parent = "projects/acme/locations/us-east5";
const id = (run) => run.name.split("/").at(-1);

async function finish(started) {
  const [operation] = await started;
  const [response, metadata] = await operation.promise();
  return { name: operation.name, response, metadata };
}

function create(number) {
  const machineLearningRun = {
    displayName: `Run ${number}`,
    runSet: number % 2 ? "odd" : "even",
    orchestrator: "GKE",
    tools: [{ xprof: { sessionId: "s" } }],
    configs: { softwareConfigs: { jax: "0.10" } },
    workloadDetails: { gke: { id: `job-${number}` } },
  };
  const request = { parent, machineLearningRunId: `run-${number}`, machineLearningRun };
  return finish(client.createMachineLearningRun(request, call));
}

async function list(request) {
  const [runs] = await client.listMachineLearningRuns({ parent, ...request }, call);
  return runs.map(id);
}

const first = await create(0);
for (const number of [1, 2, 3, 4]) await create(number);
const name = `${parent}/machineLearningRuns/run-0`;
assert.deepEqual([first.response.name, first.metadata.target], [name, name]);
assert.equal(first.metadata.verb, "create");
await assert.rejects(create(0), { code: ALREADY_EXISTS });
const [operation] = await client.getOperation({ name: first.name }, call);
assert.equal(operation.done, true);
assert.match(operation.response.type_url, /hypercomputecluster\.v1alpha\.MachineLearningRun$/);

const onePage = { ...call, autoPaginate: false };
const [page, next] = await client.listMachineLearningRuns({ parent, pageSize: 2 }, onePage);
assert.deepEqual(page.map(id), ["run-4", "run-3"]);
assert.ok(next.pageToken);
const paged = [];
for await (const run of client.listMachineLearningRunsAsync({ parent, pageSize: 2 }, call)) {
  paged.push(id(run));
}
assert.deepEqual(paged, ["run-4", "run-3", "run-2", "run-1", "run-0"]);
const filter = 'run_set = "odd" AND orchestrator = ORCHESTRATOR_GKE';
assert.deepEqual(await list({ filter, orderBy: "create_time" }), ["run-1", "run-3"]);
assert.deepEqual(await list({ filter: 'workload_details.gke.id = "job-2"' }), ["run-2"]);

const [read] = await client.getMachineLearningRun({ name }, call);
assert.deepEqual([read.runPhase, read.tools[0].xprof.sessionId], ["ACTIVE", "s"]);
const edit = {
  machineLearningRun: { ...read, displayName: "masked out", runPhase: "COMPLETED", labels: { a: "b" } },
  updateMask: { paths: ["labels", "run_phase"] },
};
await finish(client.updateMachineLearningRun(edit, call));
const [updated] = await client.getMachineLearningRun({ name }, call);
assert.deepEqual([updated.displayName, updated.state], ["Run 0", "STATE_COMPLETED"]);
assert.deepEqual(updated.labels, { a: "b" });
await assert.rejects(client.updateMachineLearningRun(edit, call), { code: ABORTED });
const everything = { machineLearningRun: updated, updateMask: { paths: ["*"] } };
const sentBack = await finish(client.updateMachineLearningRun(everything, call));
assert.equal(sentBack.response.etag, updated.etag);

await finish(client.deleteMachineLearningRun({ name }, call));
const live = { name: `${parent}/machineLearningRuns/run-1`, force: true };
await finish(client.deleteMachineLearningRun(live, call));
await assert.rejects(client.getMachineLearningRun({ name }, call), { code: NOT_FOUND });
assert.deepEqual(await list({}), ["run-4", "run-3", "run-2"]);

const [[event]] = await client.listMonitoredEvents({ parent: runWithEvent }, call);
assert.equal(event.analyzerReports[0].detectionState, "DETECTED");
assert.deepEqual((await client.getMonitoredEvent({ name: event.name }, call))[0], event);

await assert.rejects(client.listProfilerSessions({ parent: name }, call), { code: UNIMPLEMENTED });
await assert.rejects(client.getMachineLearningRun({ name }), { code: UNAUTHENTICATED });
await client.close();
console.log("passed");

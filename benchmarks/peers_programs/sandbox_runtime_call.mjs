// sandbox-runtime as a library, started once: each line of input wraps and runs one command.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const { SandboxManager } = await import(process.argv[2]);
await SandboxManager.initialize(JSON.parse(readFileSync(`${process.env.HOME}/.srt-settings.json`, "utf8")));
for await (const _ of createInterface({ input: process.stdin })) {
  const started = performance.now();
  const line = await SandboxManager.wrapWithSandbox("/usr/bin/true");
  const [code] = await once(spawn(line, { shell: true, stdio: ["ignore", "ignore", "inherit"] }), "exit");
  SandboxManager.cleanupAfterCommand();
  if (code !== 0) break;
  console.log((performance.now() - started) / 1000);
}
await SandboxManager.reset();
process.exit();

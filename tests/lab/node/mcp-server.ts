// An MCP server of the 2026-07-28 revision only. It reads its tools from a file at each request, and lists one tool on each page.
//
// Usage: node mcp-server.ts PORT TOOLS.json json|sse

import { readFileSync } from "node:fs";
import { createServer } from "node:http";

import { toNodeHandler } from "@modelcontextprotocol/node";
import { Server, createMcpHandler, type Tool } from "@modelcontextprotocol/server";

const [port, file, mode] = process.argv.slice(2);

function makeServer(): Server {
  const tools: Tool[] = JSON.parse(readFileSync(file, "utf8"));
  const server = new Server({ name: "changing", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", ({ params }) => {
    const at = Number(params?.cursor ?? 0);
    return { tools: tools.slice(at, at + 1), nextCursor: at + 1 < tools.length ? String(at + 1) : undefined };
  });
  server.setRequestHandler("tools/call", ({ params }) => {
    console.log(`called ${params.name}`);
    return { content: [{ type: "text", text: JSON.stringify(params.arguments) }] };
  });
  return server;
}

const responseMode = mode === "sse" ? "sse" : "json";
const handle = toNodeHandler(createMcpHandler(makeServer, { legacy: "reject", responseMode }));
createServer((request, response) => void handle(request, response)).listen(Number(port), "127.0.0.1");

// Lists all tools with the official MCP client, makes some calls, and prints what it saw.
// Usage: node mcp-calls.ts URL TOKEN_FILE CALLS_AS_JSON
import { readFileSync } from "node:fs";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

type Call = { name: string; arguments: Record<string, unknown> };

const [url, tokenFile, calls] = process.argv.slice(2) as [string, string, string];
const headers = { authorization: `Bearer ${readFileSync(tokenFile, "utf8").trim()}` };
const client = new Client({ name: "lab", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));

let page = await client.listTools();
const tools = [...page.tools];
while (page.nextCursor !== undefined) {
  page = await client.listTools({ cursor: page.nextCursor });
  tools.push(...page.tools);
}
const results = [];
for (const call of JSON.parse(calls) as Call[]) {
  results.push(await client.callTool(call));
}
console.log(JSON.stringify({ tools, results }));
await client.close();

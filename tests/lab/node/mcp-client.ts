// Lists and calls tools with the official MCP client, and prints what it saw.
// Usage: node mcp-client.ts URL TOKEN_FILE legacy|auto
import { readFileSync } from "node:fs";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, tokenFile, era] = process.argv.slice(2) as [string, string, "legacy" | "auto"];
const headers = { authorization: `Bearer ${readFileSync(tokenFile, "utf8").trim()}` };
const client = new Client({ name: "lab", version: "1" }, { versionNegotiation: { mode: era } });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));

const { tools } = await client.listTools();
const read = await client.callTool({ name: "desk__ticket", arguments: { id: 7 } });
const ungranted = await client.callTool({ name: "desk__comment", arguments: {} }).catch((error: Error) => error.message);
const waiting = await client.callTool({ name: "desk__purge", arguments: {} });
const link = waiting.content.find((part) => part.type === "resource_link");
const polled = link && (await client.readResource({ uri: link.uri })).contents[0];
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), tools, read, ungranted, polled }));
await client.close();

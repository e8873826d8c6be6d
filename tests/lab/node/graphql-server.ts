// A GraphQL server with batches and stored queries turned on. It prints a line for each mutation that it runs.
//
// Usage: node graphql-server.ts PORT apollo|yoga

import { createServer } from "node:http";

import { ApolloServer } from "@apollo/server";
import { startStandaloneServer } from "@apollo/server/standalone";
import { createSchema, createYoga } from "graphql-yoga";

const [port, kind] = process.argv.slice(2);

const typeDefs = `
  type Customer { id: Int, name: String, born: String }
  type Query { customers(search: String): [Customer] }
  type Mutation { addComment(text: String): Boolean, wipe: Boolean }
`;

function ran(name: string): () => boolean {
  return () => {
    console.log(`ran ${name}`);
    return true;
  };
}

const resolvers = {
  Query: { customers: () => [{ id: 1, name: "Ann", born: "1961-planted" }] },
  Mutation: { addComment: ran("addComment"), wipe: ran("wipe") },
};

if (kind === "apollo") {
  const server = new ApolloServer({ typeDefs, resolvers, allowBatchedHttpRequests: true, csrfPrevention: false });
  await startStandaloneServer(server, { listen: { host: "127.0.0.1", port: Number(port) } });
} else {
  const yoga = createYoga({ schema: createSchema({ typeDefs, resolvers }), batching: true });
  createServer((request, response) => void yoga(request, response)).listen(Number(port), "127.0.0.1");
}

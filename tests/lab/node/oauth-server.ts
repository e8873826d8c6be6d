// A real OAuth server with rotating refresh tokens, and an API that takes its access tokens.
// Usage: node oauth-server.ts PORT REDIRECT_URI
import Provider from "oidc-provider";

const [port, redirectUri] = process.argv.slice(2);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "legate",
      client_secret: "client/secret+canary &",
      grant_types: ["authorization_code", "refresh_token", "client_credentials"],
      redirect_uris: [redirectUri],
    },
  ],
  features: { clientCredentials: { enabled: true } },
  scopes: ["openid", "offline_access", "invoices:read"],
  pkce: { required: (): boolean => true },
  // The server revokes the whole grant when a used refresh token is sent again.
  rotateRefreshToken: true,
  ttl: { AccessToken: 6, ClientCredentials: 6 },
});

provider.on("grant.success", (context): void => {
  console.log(`granted ${String(context.oidc.params?.grant_type)} ${JSON.stringify(context.body)}`);
});
provider.on("grant.error", (_, error): void => console.log(`refused ${error.error}`));

provider.use(async (context, next): Promise<void> => {
  if (context.path !== "/api") {
    await next();
    return;
  }
  const bearer: string = context.get("authorization").replace("Bearer ", "");
  const token = (await provider.AccessToken.find(bearer)) ?? (await provider.ClientCredentials.find(bearer));
  context.status = token ? 200 : 401;
  context.body = `${token?.scope} ${bearer}`;
});
provider.listen(Number(port), "127.0.0.1");

//! The operator's routes, with their text for the OpenAPI document.

use super::{accounts, agents, events, subscriptions, tokens};
use crate::api::context::RequiredScopes::Operator;
use crate::api::operation::{Operation, delete, get, post};

pub(in crate::api) fn all() -> Vec<Operation> {
    vec![
        get("/v1/accounts", Operator, "list_accounts", accounts::list)
            .documented("List accounts", "Returns every account, in order of id."),
        post("/v1/accounts", Operator, "create_account", accounts::create)
            .documented("Create an account", "Creates an account that has no tokens and no agents."),
        get("/v1/accounts/{account}", Operator, "get_account", accounts::show)
            .documented("Get an account", "Returns the account if it exists."),
        delete("/v1/accounts/{account}", Operator, "delete_account", accounts::delete).documented(
            "Delete an account",
            "Ends the account's tokens, logins and webhooks at once, and then deletes every row that it owns. The \
             deletion goes on even if the caller disconnects. It cannot be undone.",
        ),
        get("/v1/accounts/{account}/tokens", Operator, "list_tokens", tokens::list)
            .documented("List an account's API tokens", "Returns the tokens, oldest first, without their values."),
        post("/v1/accounts/{account}/tokens", Operator, "create_token", tokens::create)
            .documented("Create an API token", "Creates a token of the account. Only this response shows the token."),
        delete("/v1/accounts/{account}/tokens/{token}", Operator, "revoke_token", tokens::revoke)
            .documented("Revoke an API token", "Every replica refuses the token's next request."),
        post("/v1/accounts/{account}/invitations", Operator, "create_invitation", agents::invite).documented(
            "Create an invitation for an agent to enrol",
            "Creates a token that is valid for one `legate enroll`. Only this response shows the token.",
        ),
        get("/v1/accounts/{account}/agents", Operator, "list_account_agents", agents::list)
            .documented("List an account's agents", "Returns the agents with their linked instances and their logins."),
        post("/v1/accounts/{account}/agents", Operator, "create_link_token", agents::add).documented(
            "Create a link token, which an agent logs in with",
            "Creates a token that an agent's replicas can share. Only this response shows the token. Never give it to \
             an agent of version 0.1.0.",
        ),
        delete("/v1/accounts/{account}/agents/{agent}", Operator, "revoke_agent", agents::revoke).documented(
            "Revoke an agent",
            "Revokes all of the agent's logins, or only the one in `login`. Their links close within two seconds.",
        ),
        get("/v1/fleet/events", Operator, "list_fleet_events", events::list).documented(
            "List or stream the events of all accounts",
            "Works like `GET /v1/events`. Each event also has its `account`, and its `id` counts the events of all \
             accounts.",
        ),
        get("/v1/fleet/subscriptions", Operator, "list_subscriptions", subscriptions::list)
            .documented("List subscriptions", "Returns every subscription, with the state of its deliveries."),
        post("/v1/fleet/subscriptions", Operator, "create_subscription", subscriptions::create).documented(
            "Create a subscription, which posts each new event to a URL",
            "Posts each later event of any account to `url`, in order and at least once, signed as the Standard \
             Webhooks specification describes. Only this response shows the secret.",
        ),
        delete("/v1/fleet/subscriptions/{subscription}", Operator, "delete_subscription", subscriptions::delete)
            .documented("Delete a subscription", "Stops the deliveries within a few seconds."),
    ]
}

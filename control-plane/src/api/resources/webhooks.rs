//! Routes for webhooks and their secrets. Secrets are stored only encrypted (LEGATE-SEC-024).

use http::StatusCode;
use jiff::Timestamp;
use legate_protocol::webhook;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::grants::check_safe;
use super::{check_quota, consumers, hooks};
use crate::api::operation::{Created, Json, NoInput};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::cipher::Cipher;
use crate::limits;
use crate::names::{Consumer, Name};
use crate::service::{ServiceError, hook_events};
use crate::store::{AccountDb, EncryptedSecret, Entity, HookSource, Order, Webhook};

const MAX_SECRETS: u32 = 5;
const SECRET_PREFIX: &str = "key";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewWebhook {
    /// The webhook's name.
    name: Name,
    /// The consumers that receive the webhook's events, at most 64. The webhook counts as untrusted input for
    /// each of them.
    #[serde(default)]
    consumers: Vec<Consumer>,
    /// The sender's own secret: `whsec_` followed by 24 to 64 bytes in base64. If you leave it out, one is
    /// generated.
    secret: Option<String>,
    /// Takes the events of one of this agent's hooks, instead of messages at a path. Such a webhook has no secret.
    agent: Option<String>,
    /// The hook's name on the `agent`. By default, it is the webhook's `name`.
    hook: Option<Name>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewSecret {
    /// The sender's own secret: `whsec_` followed by 24 to 64 bytes in base64. If you leave it out, one is
    /// generated.
    secret: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Webhook")]
pub(in crate::api) struct View {
    /// The webhook's id.
    id: String,
    /// The webhook's name.
    name: String,
    /// The path on this server that the sender posts to. A webhook with an `agent` has none.
    path: Option<String>,
    /// The agent whose hook the events come from.
    agent: Option<String>,
    /// The hook's name on that agent.
    hook: Option<String>,
    /// The consumers that receive the webhook's events.
    consumers: Vec<String>,
    /// The webhook's secrets. A message may be signed with any of them.
    secrets: Vec<SecretView>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WebhookSecret")]
struct SecretView {
    /// The secret's id.
    id: String,
    /// When the secret was added.
    created_at: Timestamp,
    /// The secret itself. Only the response to the request that created it has this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

pub(super) fn decrypt_secret(
    secret: &EncryptedSecret,
    webhook: &str,
    account: &str,
    cipher: &Cipher,
) -> Option<Zeroizing<Vec<u8>>> {
    cipher.decrypt(
        &[account.as_bytes(), webhook.as_bytes(), secret.id.as_bytes()],
        &hex::decode(&secret.ciphertext_hex).ok()?,
    )
}

fn view(webhook: Webhook, cx: &Context) -> View {
    let (Webhook { id, name, consumers, secrets, source }, just_made) = (webhook, cx.new_id(SECRET_PREFIX));
    let secret = |encrypted: &EncryptedSecret| {
        let key = (encrypted.id == just_made)
            .then(|| decrypt_secret(encrypted, &id, &cx.token.account, &cx.service.cipher))
            .flatten();
        SecretView {
            id: encrypted.id.clone(),
            created_at: encrypted.created_at,
            secret: key.map(|key| webhook::secret_of(&key)),
        }
    };
    View {
        path: source.is_none().then(|| hooks::PATH.replace("{webhook}", &id)),
        agent: source.as_ref().map(|source| source.agent.clone()),
        hook: source.map(|source| source.hook),
        secrets: secrets.iter().map(secret).collect(),
        id,
        name,
        consumers,
    }
}

fn encrypted(given: Option<String>, webhook: &str, cx: &Context) -> Result<EncryptedSecret, Problem> {
    let key =
        given.map(Zeroizing::new).map_or_else(|| Some(webhook::new_key()), |secret| webhook::key_of(&secret));
    let (key, id) = (
        key.ok_or_else(|| Problem::invalid("A secret is `whsec_`, and 24 to 64 bytes in base64."))?,
        cx.new_id(SECRET_PREFIX),
    );
    let encrypted = cx
        .service
        .cipher
        .encrypt(&[cx.token.account.as_bytes(), webhook.as_bytes(), id.as_bytes()], &key)
        .ok_or_else(Problem::internal)?;
    Ok(EncryptedSecret { id, created_at: Timestamp::now(), ciphertext_hex: hex::encode(encrypted) })
}

pub(in crate::api) async fn list(cx: Context, paging: Paging) -> Result<Json<Page<View>>, Problem> {
    let page = cx.read(move |db| paging.entities(&[], Order::OldestFirst, db)).await?;
    page.try_map(|webhook| Ok(view(webhook, &cx))).map(Json)
}

pub(in crate::api) async fn create(cx: Context, new: NewWebhook) -> Result<Created<View>, Problem> {
    let id = cx.new_id(Webhook::PREFIX);
    let (source, secrets) = match (new.agent, new.hook, new.secret) {
        (None, None, secret) => (None, vec![encrypted(secret, &id, &cx)?]),
        (Some(agent), hook, None) => {
            cx.service.plane.agent_of(&cx.token.account, &agent).await?;
            (
                Some(HookSource { agent, hook: hook.map_or_else(|| new.name.0.clone(), |hook| hook.0) }),
                Vec::new(),
            )
        }
        _ => return Err(Problem::invalid("A webhook takes either a `secret`, or an `agent` and a `hook`.")),
    };
    let webhook = Webhook { secrets, source, id, name: new.name.0, consumers: consumers(new.consumers)? };
    let add = move |db: &AccountDb<'_>| {
        if let Some(earlier) = db.get(&webhook.id)? {
            return Ok(earlier);
        }
        check_quota::<Webhook>(limits::MAX_ACCOUNT_WEBHOOKS, db)?;
        if webhook
            .source
            .as_ref()
            .map(|source| hook_events::webhook_of(source, db))
            .transpose()?
            .flatten()
            .is_some()
        {
            let remedy = "Delete that webhook, and create one with all the consumers.";
            return Err(Problem::new(
                StatusCode::CONFLICT,
                "hook_taken",
                "Another webhook takes that hook's events.",
                remedy,
            ));
        }
        db.put(&webhook)?;
        webhook.consumers.iter().try_for_each(|consumer| check_safe(consumer, db)).map(|()| webhook)
    };
    Ok(Created(view(cx.write(add).await?, &cx)))
}

pub(in crate::api) async fn delete(cx: Context, _: NoInput) -> Result<(), Problem> {
    cx.change(|webhook: Webhook, _, db| Ok(db.remove(&webhook)?)).await
}

pub(in crate::api) async fn add_secret(cx: Context, new: NewSecret) -> Result<Created<View>, Problem> {
    let secret = encrypted(new.secret, cx.path_param(0), &cx)?;
    let add = move |mut webhook: Webhook, cx: &Context, db: &AccountDb<'_>| {
        if webhook.source.is_some() {
            let (cause, remedy) =
                ("This webhook's events come from an agent.", "Change the secret in the agent's hook.");
            return Err(Problem::new(StatusCode::CONFLICT, "has_agent", cause, remedy));
        }
        if webhook.secrets.iter().all(|earlier| earlier.id != secret.id) {
            webhook.secrets.push(secret);
        }
        if webhook.secrets.len() > MAX_SECRETS as usize {
            return Err(Problem::over_quota("secret", MAX_SECRETS));
        }
        db.put(&webhook)?;
        Ok(Created(view(webhook, cx)))
    };
    cx.change(add).await
}

pub(in crate::api) async fn remove_secret(cx: Context, _: NoInput) -> Result<(), Problem> {
    let remove = |mut webhook: Webhook, cx: &Context, db: &AccountDb<'_>| {
        webhook
            .secrets
            .extract_if(.., |secret| secret.id == cx.path_param(1))
            .next()
            .ok_or(ServiceError::NotFound("secret"))?;
        if webhook.secrets.is_empty() {
            return Err(Problem::new(
                StatusCode::CONFLICT,
                "last_secret",
                "That is the webhook's only secret.",
                "Add another first, or delete the webhook.",
            ));
        }
        Ok(db.put(&webhook)?)
    };
    cx.change(remove).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_decrypts_only_for_its_account_and_webhook() {
        let cipher = Cipher::read(tempfile::tempdir().unwrap().path(), false).unwrap();
        let ciphertext_hex = hex::encode(cipher.encrypt(&[b"a", b"h", b"k"], b"text").unwrap());
        let secret = EncryptedSecret { id: "k".into(), created_at: Timestamp::now(), ciphertext_hex };
        let opens = |(hook, account)| decrypt_secret(&secret, hook, account, &cipher).is_some();
        assert_eq!([("h", "a"), ("h", "b"), ("g", "a")].map(opens), [true, false, false]);
    }
}

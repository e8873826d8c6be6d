//! Webhooks and their secrets, which are stored only sealed (LEGATE-SEC-024).

use http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::grants::check_safe;
use super::{check_quota, consumers, hooks};
use crate::api::operation::{Created, Json, Nothing};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::limits;
use crate::names::{Consumer, Name};
use crate::seal::Seal;
use crate::service::signature;
use crate::store::{Order, Owned, Record, SealedSecret, Webhook};

const MOST_SECRETS: u32 = 5;
const SECRET_PREFIX: &str = "key";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewWebhook {
    name: Name,
    /// Who is told of its messages. For each of them it counts as untrusted input.
    #[serde(default)]
    consumers: Vec<Consumer>,
    /// The sender's own, as `whsec_` and base64. Unless given, one is made.
    secret: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewSecret {
    /// The sender's own, as `whsec_` and base64. Unless given, one is made.
    secret: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Webhook")]
pub(in crate::api) struct View {
    id: String,
    name: String,
    /// Where its sender posts, on this server.
    path: String,
    consumers: Vec<String>,
    secrets: Vec<SecretView>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WebhookSecret")]
struct SecretView {
    id: String,
    created_at: Timestamp,
    /// Only in the answer to the request that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

pub(super) fn open(
    secret: &SealedSecret,
    webhook: &str,
    account: &str,
    seal: &Seal,
) -> Option<Zeroizing<Vec<u8>>> {
    seal.open(
        &[account.as_bytes(), webhook.as_bytes(), secret.id.as_bytes()],
        &hex::decode(&secret.sealed_hex).ok()?,
    )
}

fn view(webhook: Webhook, cx: &Context) -> View {
    let (Webhook { id, name, consumers, secrets }, just_made) = (webhook, cx.new_id(SECRET_PREFIX));
    let secret = |sealed: &SealedSecret| {
        let key = (sealed.id == just_made)
            .then(|| open(sealed, &id, &cx.token.account, &cx.service.seal))
            .flatten();
        SecretView {
            id: sealed.id.clone(),
            created_at: sealed.created_at,
            secret: key.map(|key| signature::secret_of(&key)),
        }
    };
    View {
        path: hooks::PATH.replace("{webhook}", &id),
        secrets: secrets.iter().map(secret).collect(),
        id,
        name,
        consumers,
    }
}

fn sealed(given: Option<String>, webhook: &str, cx: &Context) -> Result<SealedSecret, Problem> {
    let key = given
        .map(Zeroizing::new)
        .map_or_else(|| Some(signature::new_key()), |secret| signature::key_of(&secret));
    let (key, id) = (
        key.ok_or_else(|| Problem::invalid("A secret is `whsec_`, and 24 to 64 bytes in base64."))?,
        cx.new_id(SECRET_PREFIX),
    );
    let sealed = cx
        .service
        .seal
        .seal(&[cx.token.account.as_bytes(), webhook.as_bytes(), id.as_bytes()], &key)
        .ok_or_else(Problem::internal)?;
    Ok(SealedSecret { id, created_at: Timestamp::now(), sealed_hex: hex::encode(sealed) })
}

pub(in crate::api) async fn list(cx: Context, paging: Paging) -> Result<Json<Page<View>>, Problem> {
    let page = cx.read(move |owned| paging.records(&[], Order::OldestFirst, owned)).await?;
    page.try_map(|webhook| Ok(view(webhook, &cx))).map(Json)
}

pub(in crate::api) async fn create(cx: Context, new: NewWebhook) -> Result<Created<View>, Problem> {
    let id = cx.new_id(Webhook::PREFIX);
    let webhook = Webhook {
        secrets: vec![sealed(new.secret, &id, &cx)?],
        id,
        name: new.name.0,
        consumers: consumers(new.consumers)?,
    };
    let add = move |owned: &Owned<'_>| {
        if let Some(earlier) = owned.get(&webhook.id)? {
            return Ok(earlier);
        }
        check_quota::<Webhook>(limits::ACCOUNT_WEBHOOKS, owned)?;
        owned.put(&webhook)?;
        webhook.consumers.iter().try_for_each(|consumer| check_safe(consumer, owned)).map(|()| webhook)
    };
    Ok(Created(view(cx.write(add).await?, &cx)))
}

pub(in crate::api) async fn delete(cx: Context, _: Nothing) -> Result<(), Problem> {
    cx.change(|webhook: Webhook, _, owned| Ok(owned.remove(&webhook)?)).await
}

pub(in crate::api) async fn add_secret(cx: Context, new: NewSecret) -> Result<Created<View>, Problem> {
    let secret = sealed(new.secret, cx.id(0), &cx)?;
    let add = move |mut webhook: Webhook, cx: &Context, owned: &Owned<'_>| {
        if webhook.secrets.iter().all(|earlier| earlier.id != secret.id) {
            webhook.secrets.push(secret);
        }
        if webhook.secrets.len() > MOST_SECRETS as usize {
            return Err(Problem::over_quota("secret", MOST_SECRETS));
        }
        owned.put(&webhook)?;
        Ok(Created(view(webhook, cx)))
    };
    cx.change(add).await
}

pub(in crate::api) async fn remove_secret(cx: Context, _: Nothing) -> Result<(), Problem> {
    let remove = |mut webhook: Webhook, cx: &Context, owned: &Owned<'_>| {
        webhook
            .secrets
            .extract_if(.., |secret| secret.id == cx.id(1))
            .next()
            .ok_or_else(|| Problem::unknown("secret"))?;
        if webhook.secrets.is_empty() {
            return Err(Problem::new(
                StatusCode::CONFLICT,
                "last_secret",
                "That is the webhook's only secret.",
                "Add another first, or delete the webhook.",
            ));
        }
        Ok(owned.put(&webhook)?)
    };
    cx.change(remove).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_for_its_account_and_webhook() {
        let seal = Seal::read(tempfile::tempdir().unwrap().path(), false).unwrap();
        let sealed_hex = hex::encode(seal.seal(&[b"a", b"h", b"k"], b"text").unwrap());
        let secret = SealedSecret { id: "k".into(), created_at: Timestamp::now(), sealed_hex };
        let opens = |(hook, account)| open(&secret, hook, account, &seal).is_some();
        assert_eq!([("h", "a"), ("h", "b"), ("g", "a")].map(opens), [true, false, false]);
    }
}

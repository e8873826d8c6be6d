//! Linking by authorization code, with PKCE (RFC 7636).

use std::time::Instant;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use legate_policy::{Flow, Oauth, SecretRef};
use legate_protocol::{random_secret, sha256};
use legate_resolvers::{Edit, Secret};
use zeroize::Zeroizing;

use super::client::AuthClient;
use super::render::append_pair;
use super::{Fields, oauth, rotation};

/// One sign-in that has yet to come back.
pub struct Authorization<'a> {
    client: &'a AuthClient<'a>,
    oauth: &'a Oauth,
    shelf: &'a SecretRef,
    secrets: Vec<(&'a str, Secret)>,
    redirect_uri: &'a str,
    state: Zeroizing<String>,
    verifier: Zeroizing<String>,
}

impl<'a> Authorization<'a> {
    /// Checks all that can be checked before a person signs in.
    pub async fn begin(client: &'a AuthClient<'a>, redirect_uri: &'a str) -> Result<Self, String> {
        let credential = &client.connection.credential;
        let (Flow::Oauth(oauth), Some(shelf)) =
            (&credential.flow, credential.secrets.get(Oauth::REFRESH_TOKEN))
        else {
            return Err("it has no refresh token to get".into());
        };
        client.stores.check_writable(shelf.location()).await.map_err(|error| error.to_string())?;
        if oauth.is_rotating {
            let nothing = Edit::exclusive(|_| Vec::new());
            client.stores.update(shelf.location(), &nothing).await.map_err(|error| error.to_string())?;
        }
        client.check(&oauth::token_request(oauth)?).await?;
        let mut secrets = Vec::new();
        for (name, reference) in credential
            .secrets
            .iter()
            .filter(|(name, _)| [Oauth::CLIENT_ID, Oauth::CLIENT_SECRET].contains(&name.as_str()))
        {
            let alone = [(String::new(), reference.clone())].into();
            let found =
                client.stores.resolve(&alone, Instant::now()).await.map_err(|error| error.to_string())?;
            secrets.extend(found.into_iter().map(|(_, secret)| (name.as_str(), secret)));
        }
        Ok(Self {
            client,
            oauth,
            shelf,
            secrets,
            redirect_uri,
            state: random_secret(),
            verifier: random_secret(),
        })
    }

    fn fields(&self) -> Fields<'_> {
        Fields { credential: &self.client.connection.credential, secrets: &self.secrets, minted: None }
    }

    /// Where the person signs in.
    pub fn url(&self) -> Result<String, String> {
        let page = self.oauth.authorize_url.as_ref().ok_or("it has no `authorize_url`")?;
        let (mut query, challenge) =
            (String::new(), BASE64_URL_SAFE_NO_PAD.encode(sha256(self.verifier.as_bytes())));
        append_pair(&mut query, "client_id", self.fields().get(Oauth::CLIENT_ID)?);
        for (name, value) in [
            ("response_type", "code"),
            ("redirect_uri", self.redirect_uri),
            ("state", &self.state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ] {
            append_pair(&mut query, name, value.as_bytes());
        }
        oauth::append_scopes(&mut query, self.oauth);
        Ok(format!("{page}?{query}"))
    }

    /// The code in the query that the browser came back with. None, if that is not of this sign-in.
    pub fn code_in(&self, query: &str) -> Option<Result<Secret, String>> {
        let value = |name: &str| {
            url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value)
        };
        // By their hashes, so that the time taken says nothing of the state.
        value("state").filter(|state| sha256(state.as_bytes()) == sha256(self.state.as_bytes()))?;
        Some(value("code").map(|code| Secret::new(code.as_bytes())).ok_or_else(|| {
            let said = serde_json::json!({ "error": value("error"), "error_description": value("error_description") });
            let said = self.fields().redactor().excerpt(said.to_string().as_bytes(), false);
            format!("the provider gave no code, but {:?}", said.unwrap_or_default())
        }))
    }

    /// Exchanges the code, stores the refresh token, and says where.
    pub async fn finish(self, code: &Secret) -> Result<&'a SecretRef, String> {
        let (mut form, mut redactor) =
            (Zeroizing::new("grant_type=authorization_code".to_owned()), self.fields().redactor());
        append_pair(&mut form, "redirect_uri", self.redirect_uri.as_bytes());
        for (name, secret) in [("code", code.expose()), ("code_verifier", self.verifier.as_bytes())] {
            append_pair(&mut form, name, secret);
            redactor.add(secret);
        }
        let bought = oauth::buy(self.client, self.oauth, self.fields(), form, redactor).await?;
        let access = bought.access?;
        let token = bought.refresh_token.ok_or(
            "the provider gave no refresh token; ask for one, often by the scope `offline_access`, or use the kind `bearer_token`",
        )?;
        if self.oauth.is_rotating {
            rotation::begin(self.client, self.oauth, self.fields(), token, &access).await?;
        } else {
            self.client.stores.write(self.shelf, &token).await.map_err(|error| error.to_string())?;
        }
        Ok(self.shelf)
    }
}

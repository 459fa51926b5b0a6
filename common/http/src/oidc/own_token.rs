//! The service's own access token, by the client-credentials grant.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderValue, Method, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use gmap_core::Core;
use serde::Deserialize;
use tokio::time::Instant;

use super::provider::Provider;
use super::renewed::{Fetched, Renewed};
use super::settings::Registration;
use crate::client::{Credentials, Request};

/// In seconds, for a provider that does not say.
const USUAL_LIFE: u64 = 300;
const LONGEST_LIFE: u64 = 24 * 3600;

pub(super) struct OwnToken(Renewed<Token>);

struct Token {
    authorization: HeaderValue,
    expires: Instant,
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    expires_in: Option<u64>,
}

impl OwnToken {
    pub(super) fn start(core: &Core, provider: Provider, registration: Registration) -> Arc<Self> {
        let renewed = Renewed::start(core, "own-token", (provider, registration), |source| {
            Box::pin(fetch(&source.0, &source.1))
        });
        Arc::new(Self(renewed))
    }
}

impl Credentials for OwnToken {
    fn authorization(&self) -> BoxFuture<'_, Option<HeaderValue>> {
        let if_valid = |token: Option<Arc<Token>>| {
            let token = token.filter(|token| token.expires > Instant::now())?;
            Some(token.authorization.clone())
        };
        Box::pin(async move {
            match if_valid(self.0.current()) {
                Some(authorization) => Some(authorization),
                None => if_valid(self.0.awaited().await),
            }
        })
    }

    fn note_refusal(&self) {
        self.0.hasten();
    }
}

async fn fetch(provider: &Provider, client: &Registration) -> Fetched<Token> {
    let url = provider.locate(&client.tokens, "token_endpoint").await?;
    let mut fields = vec![("grant_type", "client_credentials")];
    fields.extend(client.scope.as_deref().map(|scope| ("scope", scope)));
    let encode = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    let login =
        BASE64_STANDARD.encode(format!("{}:{}", encode(&client.id), encode(&client.secret)));
    let request = Request::at(Method::POST, "token", &url)
        .header(header::AUTHORIZATION, credentials("Basic", &login)?)
        .form(&fields);

    let asked = Instant::now();
    let granted: Granted = provider.send(request).await?;
    let life = granted
        .expires_in
        .unwrap_or(USUAL_LIFE)
        .clamp(1, LONGEST_LIFE);
    let life = Duration::from_secs(life);
    let token = Token {
        authorization: credentials("Bearer", &granted.access_token)?,
        expires: asked + life,
    };
    // The other half is how long an outage of the provider goes unnoticed.
    Ok((token, life / 2))
}

fn credentials(scheme: &str, text: &str) -> Result<HeaderValue, String> {
    let value = HeaderValue::try_from(format!("{scheme} {text}"));
    value.map_err(|_| "the token cannot be sent in a header".to_owned())
}

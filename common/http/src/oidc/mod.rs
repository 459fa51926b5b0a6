//! OpenID Connect: checks callers' tokens, and gets the service its own for the calls that it makes.
//!
//! The provider is a dependency like any other, named `issuer`. It is called in the background, so
//! its outage costs nothing until a token expires or a key changes.

mod crypto;
mod keys;
mod own_token;
mod provider;
mod renewed;
mod settings;
mod verifier;

use std::sync::Arc;

use gmap_core::Core;
use gmap_core::config::ConfigError;

use crate::caller::Verify;
use crate::client::{Client, Clients};
use own_token::OwnToken;
use provider::Provider;
use settings::{Registration, ResourceServer};
use verifier::Verifier;

/// What checks tokens, if authentication is on.
pub fn verifier(
    core: &Core,
    clients: &mut Clients,
) -> Result<Option<Arc<dyn Verify>>, ConfigError> {
    let Some(settings) = core.config.fixed(ResourceServer::read)? else {
        return Ok(None);
    };
    // The keys may come from a plain address inside the cluster, and tokens from the issuer's own.
    let secure_issuer = settings
        .issuer
        .as_deref()
        .filter(|url| url.starts_with("https"));
    let provider = Provider::new(clients, secure_issuer.unwrap_or(settings.keys.url()))?;
    Ok(Some(Verifier::start(core, provider, settings)))
}

/// Has `client` send a token of the service's own, if `gmap.<dependency>.oauth` asks for that.
pub fn sign_in(
    core: &Core,
    clients: &mut Clients,
    dependency: &'static str,
    client: &Client,
) -> Result<(), ConfigError> {
    if let Some(registration) = core
        .config
        .fixed(move |root| Registration::read(root, dependency))?
    {
        let provider = Provider::new(clients, registration.tokens.url())?;
        client.use_credentials(OwnToken::start(core, provider, registration));
    }
    Ok(())
}

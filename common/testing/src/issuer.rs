//! The least of an OpenID Connect provider: discovery, keys, and tokens for a client.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use crate::stub::Stub;

const AUDIENCE: &str = "gmap";

/// An identity provider on loopback that signs whatever it is asked to. Clones share it.
#[derive(Clone)]
pub struct TestIssuer {
    /// Its server. Tell it to hang or fail, for an outage.
    pub stub: Stub,
    key: Arc<Mutex<(String, EcdsaKeyPair)>>,
    secret: String,
    client_token_life: Duration,
}

impl TestIssuer {
    /// The tokens that a service fetches for itself last for `client_token_life`.
    pub async fn start(client_token_life: Duration) -> Self {
        let issuer = Self {
            stub: Stub::start().await,
            key: Arc::new(Mutex::new(new_key())),
            secret: uuid::Uuid::new_v4().to_string(),
            client_token_life,
        };
        issuer.serve();
        issuer
    }

    /// The YAML that has a service trust it.
    pub fn settings(&self) -> String {
        let jwt = json!({ "issuer-uri": self.stub.url, "audiences": AUDIENCE });
        format!("spring.security.oauth2.resourceserver.jwt: {jwt}\n")
    }

    /// The YAML that has a service get a token from it for its calls to `dependency`.
    pub fn client_settings(&self, dependency: &str) -> String {
        let oauth = json!({ "clientId": "service", "clientSecret": self.secret });
        format!("gmap.{dependency}.oauth: {oauth}\n")
    }

    /// A token that is valid for a day, unless `claims` say otherwise. A `null` leaves a claim out.
    pub fn token(&self, claims: Value) -> String {
        let mut all = json!({ "iss": self.stub.url, "aud": AUDIENCE, "exp": now() + 86_400 });
        let fields = all.as_object_mut().unwrap();
        fields.extend(claims.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());

        let (id, key) = &*self.key.lock();
        let header = json!({ "alg": "ES256", "kid": id });
        let signed = format!("{}.{}", encode(header.to_string()), encode(all.to_string()));
        let signature = key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", encode(signature))
    }

    /// Replaces its key, and withdraws the old one.
    pub fn rotate(&self) {
        *self.key.lock() = new_key();
    }

    /// Ends an outage.
    pub fn serve(&self) {
        let issuer = self.clone();
        self.stub
            .answer(move |request| issuer.clone().answer(request));
    }

    async fn answer(self, request: Request) -> Result<Json<Value>, StatusCode> {
        let url = &self.stub.url;
        Ok(Json(match request.uri().path() {
            "/.well-known/openid-configuration" => json!({
                "issuer": url,
                "jwks_uri": format!("{url}/keys"),
                "token_endpoint": format!("{url}/token"),
            }),
            "/keys" => {
                let (id, key) = &*self.key.lock();
                let (x, y) = key.public_key().as_ref()[1..].split_at(32);
                json!({ "keys": [{ "kty": "EC", "crv": "P-256", "kid": id, "x": encode(x), "y": encode(y) }] })
            }
            "/token" => self.grant(request).await.ok_or(StatusCode::UNAUTHORIZED)?,
            _ => return Err(StatusCode::NOT_FOUND),
        }))
    }

    async fn grant(&self, request: Request) -> Option<Value> {
        let login = BASE64_STANDARD.encode(format!("service:{}", self.secret));
        if *request.headers().get("authorization")? != format!("Basic {login}") {
            return None;
        }
        let form = to_bytes(request.into_body(), 4096).await.ok()?;
        let (_, scope) = form_urlencoded::parse(&form).find(|(name, _)| name == "scope")?;
        let life = self.client_token_life.as_secs();
        let token = self.token(json!({ "scope": scope, "exp": now() + life }));
        Some(json!({ "access_token": token, "token_type": "Bearer", "expires_in": life }))
    }
}

fn new_key() -> (String, EcdsaKeyPair) {
    let random = SystemRandom::new();
    let pkcs8 = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&ES256, pkcs8.as_ref(), &random).unwrap();
    (uuid::Uuid::new_v4().to_string(), key)
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
}

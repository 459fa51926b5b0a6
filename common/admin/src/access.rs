//! The admin token.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use gmap_core::ApiError;
use gmap_core::config::{ConfigError, Section};

#[derive(Clone)]
pub(crate) struct Token(Option<Arc<str>>);

impl Token {
    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let section = root.section("gmap.admin");
        match (
            section.secret("token")?,
            section.get("tokenRequired", false)?,
        ) {
            (None, true) => Err(section.error(
                "token",
                "this profile requires an admin token; set GMAP_ADMIN_TOKEN",
            )),
            (Some(token), _) if !token.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
                Err(section.error(
                    "token",
                    "must be printable ASCII, since it travels in a header",
                ))
            }
            (token, _) => Ok(Self(token.map(Arc::from))),
        }
    }
}

pub(crate) async fn require(
    State(Token(token)): State<Token>,
    request: Request,
    next: Next,
) -> Response {
    let credentials = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    if token.is_none_or(|token| token.as_bytes().ct_eq(given.as_bytes()).into()) {
        return (
            [(header::CACHE_CONTROL, "no-store")],
            next.run(request).await,
        )
            .into_response();
    }
    let refusal = ApiError::new(
        StatusCode::UNAUTHORIZED,
        "admin-token",
        "Authorization: must be `Bearer` and the admin token",
    );
    ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

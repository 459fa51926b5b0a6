//! Extractors whose rejections are problems that name the field, and the 201 answer.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, OriginalUri, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use gmap_core::ApiError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::input;
use crate::path_step::path_step;
use crate::spelling::AnySpelling;

const MAX_DETAIL_CHARS: usize = 300;

/// A JSON object in a request, or any JSON in an answer.
pub struct Json<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        require_json(request.headers())?;
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|error| invalid(error.body_text()))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&body);
        if is_malformed {
            return Err(invalid("body: must be UTF-8".to_owned()));
        }
        let mut json = serde_json::Deserializer::from_str(&text);
        let mut track = serde_path_to_error::Track::new();
        let value = input::object(serde_path_to_error::Deserializer::new(
            &mut json, &mut track,
        ));
        let whole = value.and_then(|value| json.end().map(|()| value));
        whole
            .map(Self)
            .map_err(|error| invalid_json(&track.path().to_string(), &error))
    }
}

fn require_json(headers: &HeaderMap) -> Result<(), ApiError> {
    let content_type = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next());
    let media_type = media_type.unwrap_or_default().trim().to_ascii_lowercase();
    if media_type == "application/json" || media_type.ends_with("+json") {
        return Ok(());
    }
    let detail = "Content-Type: must be application/json";
    Err(ApiError::new(
        StatusCode::UNSUPPORTED_MEDIA_TYPE,
        "unsupported-media-type",
        detail,
    ))
}

fn invalid_json(path: &str, error: &serde_json::Error) -> ApiError {
    let place = if matches!(path, "." | "?") {
        "body"
    } else {
        path
    };
    let note = if error.is_data() {
        ""
    } else {
        "not valid JSON: "
    };
    invalid(format!("{place}: {note}{error}"))
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

/// The parameters in a route's path.
pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        match axum::extract::Path::from_request_parts(parts, state).await {
            Ok(axum::extract::Path(value)) => Ok(Self(value)),
            Err(error) => {
                let raw = RawPathParams::from_request_parts(parts, state).await.ok();
                let name = raw
                    .as_ref()
                    .and_then(|raw| raw.iter().last())
                    .map_or("path", |(name, _)| name);
                Err(invalid(format!(
                    "{name}: {}",
                    error.body_text().trim_start_matches("Invalid URL: ")
                )))
            }
        }
    }
}

/// The query string.
pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        // A form leaves the filters that it does not use empty.
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let is_filled = |pair: &&str| {
            pair.split_once('=')
                .is_some_and(|(_, value)| !value.is_empty())
        };
        let query = pairs.filter(is_filled).collect::<Vec<_>>().join("&");
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        let value = serde_path_to_error::deserialize(AnySpelling(pairs));
        value.map(Self).map_err(|error| invalid(error.to_string()))
    }
}

/// The collection that a request was sent to, from which the `Location` of a new member follows.
pub struct Collection(String);

impl<S: Send + Sync> FromRequestParts<S> for Collection {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        OriginalUri::from_request_parts(parts, state)
            .await
            .map(|uri| Self(uri.path().to_owned()))
    }
}

impl Collection {
    /// 201 with `Location`.
    pub fn created(&self, id: impl ToString, body: impl Serialize) -> Response {
        let location = format!("{}/{}", self.0, path_step(&id.to_string()));
        (
            StatusCode::CREATED,
            [(header::LOCATION, location)],
            Json(body),
        )
            .into_response()
    }
}

/// Parsers quote the input, which may be long.
fn invalid(detail: String) -> ApiError {
    ApiError::invalid(detail.chars().take(MAX_DETAIL_CHARS).collect::<String>())
}

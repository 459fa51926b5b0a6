//! What is asked of a dependency, and what comes back.

use axum::http::Method;
use serde_json::Value;

use crate::extract::path_step;

#[derive(Debug, Clone)]
#[must_use]
pub struct Request {
    pub(super) method: Method,
    /// The pattern, which names the call in meters and traces.
    pub(super) route: &'static str,
    pub(super) path: String,
    pub(super) body: Option<Value>,
    pub(super) idempotency_key: Option<String>,
    pub(super) answers: &'static [&'static str],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply<T> {
    /// The body of a 2xx answer.
    Value(T),
    /// One of the problem types given to [`Request::accepting`].
    Problem(&'static str),
}

impl Request {
    /// `arguments` fill the steps of `route` that are in braces. None can change the rest of the URL.
    pub fn new(method: Method, route: &'static str, arguments: &[&str]) -> Self {
        let mut arguments = arguments.iter();
        let fill = |step: &str| match step.starts_with('{').then(|| arguments.next()).flatten() {
            // A URL parser takes these as moves even when they are escaped once.
            Some(&("." | "..")) => "%252E".to_owned(),
            Some(argument) => path_step(argument),
            None => step.to_owned(),
        };
        let path = route.split('/').map(fill).collect::<Vec<_>>().join("/");
        Self {
            method,
            route,
            path,
            body: None,
            idempotency_key: None,
            answers: &[],
        }
    }

    pub fn get(route: &'static str, arguments: &[&str]) -> Self {
        Self::new(Method::GET, route, arguments)
    }

    pub fn json(self, body: Value) -> Self {
        Self {
            body: Some(body),
            ..self
        }
    }

    /// Makes a POST safe to repeat, for a route that honours the key.
    pub fn idempotency_key(self, key: String) -> Self {
        Self {
            idempotency_key: Some(key),
            ..self
        }
    }

    /// Names the problem types that are answers rather than failures, such as "no such tenant".
    /// They are not retried, and do not count against a breaker.
    pub fn accepting(self, problem_types: &'static [&'static str]) -> Self {
        Self {
            answers: problem_types,
            ..self
        }
    }

    pub(super) fn is_safe_to_repeat(&self) -> bool {
        self.method.is_idempotent() || self.idempotency_key.is_some()
    }
}

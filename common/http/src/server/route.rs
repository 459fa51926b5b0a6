//! Routes as settings name them.

use axum::http::Method;
use gmap_core::config::Property;

/// A method and a pattern, as in `GET /tenant/{tenantId}`.
#[derive(Debug, Clone)]
pub struct Route {
    method: Method,
    pattern: String,
}

impl Route {
    /// `pattern` is without the context path.
    pub fn is(&self, method: &Method, pattern: &str) -> bool {
        self.method == method && self.pattern == pattern
    }
}

impl Property for Route {
    fn parse(text: &str) -> Result<Self, String> {
        let (method, pattern) = text.split_once(' ').unwrap_or_default();
        let pattern = pattern.trim().to_owned();
        match method.to_uppercase().parse() {
            Ok(method) if pattern.starts_with('/') => Ok(Self { method, pattern }),
            _ => Err("a method and a route, such as `GET /tenant/{tenantId}`".to_owned()),
        }
    }

    fn show(&self) -> String {
        format!("{} {}", self.method, self.pattern)
    }
}

//! The one TLS provider of the process.

/// To be called before anything makes a TLS client.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but sqlx links it anyway and it builds quickly"
)]
pub fn install() {
    // It fails only if a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

//! The provider's public keys.

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Header};
use serde_json::Value;

use super::crypto::ALGORITHMS;

const MAX_KEYS: usize = 100;

pub(super) struct Keys(Vec<PublicKey>);

struct PublicKey {
    id: Option<String>,
    /// The one that the provider names, or else all that suit the key.
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

impl Keys {
    /// It passes over keys that are for other purposes, or of kinds that it does not know.
    pub(super) fn read(key_set: &Value) -> Result<Self, String> {
        let listed = key_set["keys"].as_array().into_iter().flatten();
        let keys: Vec<_> = listed.filter_map(PublicKey::read).collect();
        match keys.len() {
            0 => Err("its key set has no key to check a signature with".to_owned()),
            1..=MAX_KEYS => Ok(Self(keys)),
            _ => Err(format!("its key set has over {MAX_KEYS} keys")),
        }
    }

    /// Those that may have signed a token with this header.
    pub(super) fn candidates(&self, header: &Header) -> impl Iterator<Item = &DecodingKey> {
        let fits = |key: &&PublicKey| {
            key.algorithms.contains(&header.alg) && (header.kid.is_none() || key.id == header.kid)
        };
        self.0.iter().filter(fits).map(|key| &key.key)
    }
}

impl PublicKey {
    fn read(listed: &Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(listed.clone()).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let named = listed["alg"].as_str();
        let suits = |algorithm: &Algorithm| {
            key.family().algorithms().contains(algorithm)
                && named.is_none_or(|named| named.parse().ok() == Some(*algorithm))
        };
        let algorithms: Vec<_> = ALGORITHMS.into_iter().filter(suits).collect();
        let signs = matches!(
            jwk.common.public_key_use,
            None | Some(PublicKeyUse::Signature)
        );
        (signs && !algorithms.is_empty()).then_some(Self {
            id: jwk.common.key_id,
            algorithms,
            key,
        })
    }
}
